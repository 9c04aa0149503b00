{{- /* A hook runs before anything of the release exists. So with a bundled server this is an ordinary Job, and new pods
stay unready until it is done. */}}
{{- $isHook := and .Values.nats.urlSecret .Values.postgres.urlSecret }}
{{- $component := $isHook | empty | ternary (printf "migrate-%d" .Release.Revision) "migrate" }}
{{- $settings := deepCopy .Values.defaults }}
{{- if and $isHook .Values.serviceAccount.create (not $settings.serviceAccountName) }}
{{- $_ := set $settings "serviceAccountName" (printf "%s-migrate" (include "praxa.name" .)) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "praxa.metadata" (list . "migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- with .Values.serviceAccount.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
automountServiceAccountToken: false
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
      annotations:
        {{- include "praxa.configAnnotation" . | nindent 8 }}
    spec:
      {{- include "praxa.pod" (list . 65532) | nindent 6 }}
      {{- include "praxa.volumes" . | nindent 6 }}
      {{- include "praxa.companions" (list . $settings) | nindent 6 }}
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
