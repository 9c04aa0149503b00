{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "praxa.metadata" (list . "") | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- end }}
{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "praxa.name" .)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "praxa.metadata" (list . "") | nindent 2 }}
  annotations:
    # The volumes outlive the release, and cannot be opened without these.
    helm.sh/resource-policy: keep
data:
  {{- range list "PRAXA_OPERATOR_TOKEN" "PRAXA_SERVICE_TOKEN" "PRAXA_MASTER_KEYS" "PRAXA_SIGNING_KEYS" }}
  {{ . }}: {{ get $kept . | default (randBytes 32 | sha256sum | b64enc) }}
  {{- end }}
  {{- range list "NATS_PASSWORD" "POSTGRES_PASSWORD" }}
  {{ . }}: {{ get $kept . | default (randAlpha 40 | b64enc) }}
  {{- end }}
{{- end }}
