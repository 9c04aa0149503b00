{{- if .Values.networkPolicy.enabled }}
{{- $needs := include "praxa.needs" . | fromYaml }}
{{- range $service, $_ := $needs }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "praxa.metadata" (list $ $service) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "praxa.selector" (list $ $service) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: http }]
      {{- if eq $service "gateway" }}
      from: {{ toJson $.Values.networkPolicy.gatewayFrom }}
      {{- else }}
      from:
        {{- range $caller, $its := $needs }}
        {{- if has $service $its.calls }}
        - podSelector:
            matchLabels:
              {{- include "praxa.selector" (list $ $caller) | nindent 14 }}
        {{- end }}
        {{- end }}
      {{- end }}
    {{- with $.Values.networkPolicy.metricsFrom }}
    - ports: [{ port: metrics }]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- range $server := list "nats" "postgres" }}
{{- if not (index $.Values $server).urlSecret }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "praxa.metadata" (list $ $server) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "praxa.selector" (list $ $server) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: {{ $server }} }]
      from:
        - podSelector:
            matchLabels:
              {{- include "praxa.selector" (list $ "") | nindent 14 }}
{{- end }}
{{- end }}
{{- end }}
