{{- /* A hook runs before anything of the release exists. So with a bundled server this is an ordinary Job, and new pods
stay unready until it is done. */}}
{{- $isHook := and .Values.nats.urlSecret .Values.postgres.urlSecret }}
{{- $component := $isHook | empty | ternary (printf "migrate-%d" .Release.Revision) "migrate" }}
{{- $config := include "praxa.name" . }}
{{- if $isHook }}
{{- $config = printf "%s-migrate" $config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "praxa.metadata" (list . "migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  praxa.toml: {{ .Values.config | toJson }}
---
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "praxa.metadata" (list . $component) | nindent 2 }}
  {{- if $isHook }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  {{- end }}
spec:
  backoffLimit: 10
  template:
    metadata:
      labels:
        {{- include "praxa.selector" (list . "migrate") | nindent 8 }}
    spec:
      {{- include "praxa.pod" (list . 65532) | nindent 6 }}
      {{- include "praxa.volumes" (list . $config) | nindent 6 }}
      restartPolicy: Never
      nodeSelector: {{ toJson .Values.defaults.nodeSelector }}
      tolerations: {{ toJson .Values.defaults.tolerations }}
      containers:
        - name: migrate
          {{- include "praxa.container" . | nindent 10 }}
          args: [migrate, --stream-replicas, {{ .Values.nats.urlSecret | empty | ternary 1 .Values.nats.streamReplicas | quote }}]
          resources: {{ toJson .Values.defaults.resources }}
          env:
            {{- include "praxa.storeVariables" . | nindent 12 }}
