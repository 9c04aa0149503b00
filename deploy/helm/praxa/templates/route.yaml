{{- with .Values.httpRoute }}
{{- if .parentRefs }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "praxa.metadata" (list $ "") | nindent 2 }}
spec:
  parentRefs: {{ toJson .parentRefs }}
  hostnames: {{ toJson .hostnames }}
  rules:
    - backendRefs: [{ name: {{ include "praxa.name" $ }}-gateway, port: 7420 }]
      {{- with .timeout }}
      timeouts: { request: {{ quote . }} }
      {{- end }}
{{- end }}
{{- end }}
