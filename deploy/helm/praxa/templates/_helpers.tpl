{{- define "praxa.name" -}}
{{- ternary .Release.Name (printf "%s-praxa" .Release.Name) (contains "praxa" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{- define "praxa.secret" -}}
{{- .Values.existingSecret | default (include "praxa.name" .) -}}
{{- end -}}

{{/* These two take the root and a component's name. */}}
{{- define "praxa.selector" -}}
app.kubernetes.io/name: praxa
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end -}}

{{- define "praxa.metadata" -}}
name: {{ compact (list (include "praxa.name" (first .)) (last .)) | join "-" }}
labels:
  {{- include "praxa.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* Takes a variable, a Secret and its key. */}}
{{- define "praxa.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: { name: {{ index . 1 | quote }}, key: {{ index . 2 }} }
{{- end -}}

{{/* Takes the root and a user id. */}}
{{- define "praxa.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- end -}}

{{- define "praxa.restricted" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end -}}

{{/* The Secrets that are mounted as files, by folder. */}}
{{- define "praxa.fileSecrets" -}}
grpc-tls: {{ .Values.grpc.tlsSecret | quote }}
nats-ca: {{ .Values.nats.caSecret | quote }}
nats-certificate: {{ .Values.nats.certificateSecret | quote }}
nats-credentials: {{ .Values.nats.credentialsSecret | quote }}
postgres-ca: {{ .Values.postgres.caSecret | quote }}
{{- end -}}

{{- define "praxa.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "praxa.restricted" . }}
volumeMounts:
  - { name: config, mountPath: /etc/praxa, readOnly: true }
  - { name: tmp, mountPath: /tmp }
  {{- range $folder, $secret := include "praxa.fileSecrets" . | fromYaml }}
  {{- if $secret }}
  - { name: {{ $folder }}, mountPath: /etc/{{ $folder }}, readOnly: true }
  {{- end }}
  {{- end }}
{{- end -}}

{{/* The configuration is a part of each pod, so that a bad one never reaches those of the release before. */}}
{{- define "praxa.configAnnotation" -}}
praxa/config: {{ .Values.config | toJson }}
{{- end -}}

{{- define "praxa.volumes" -}}
volumes:
  - name: config
    downwardAPI:
      items: [{ path: praxa.toml, fieldRef: { fieldPath: "metadata.annotations['praxa/config']" } }]
  - { name: tmp, emptyDir: {} }
  {{- range $folder, $secret := include "praxa.fileSecrets" . | fromYaml }}
  {{- if $secret }}
  - { name: {{ $folder }}, secret: { secretName: {{ $secret | quote }} } }
  {{- end }}
  {{- end }}
{{- end -}}

{{/* Takes the root and a component's settings. Sidecars start first, and do not keep a Job from ending. */}}
{{- define "praxa.companions" -}}
{{- $root := first . }}
{{- with (last .).serviceAccountName | default (ternary (include "praxa.name" $root) "" $root.Values.serviceAccount.create) }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with (last .).sidecars }}
initContainers:
  {{- range . }}
  - {{ merge (dict "restartPolicy" "Always") . (include "praxa.restricted" $root | fromYaml) | toJson }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "praxa.storeVariables" -}}
{{- $name := include "praxa.name" . -}}
- { name: PRAXA_CONFIG, value: /etc/praxa/praxa.toml }
{{- if .Values.nats.urlSecret }}
{{ include "praxa.fromSecret" (list "PRAXA_NATS_URL" .Values.nats.urlSecret "url") }}
{{- else }}
{{ include "praxa.fromSecret" (list "NATS_PASSWORD" (include "praxa.secret" .) "NATS_PASSWORD") }}
- { name: PRAXA_NATS_URL, value: "nats://praxa:$(NATS_PASSWORD)@{{ $name }}-nats:4222" }
{{- end }}
{{- with .Values.nats.domain }}
- { name: PRAXA_NATS_DOMAIN, value: {{ quote . }} }
{{- end }}
{{- if .Values.nats.caSecret }}
- { name: PRAXA_NATS_CA_FILE, value: /etc/nats-ca/ca.crt }
{{- end }}
{{- if .Values.nats.certificateSecret }}
- { name: PRAXA_NATS_CERTIFICATE_FILE, value: /etc/nats-certificate/tls.crt }
- { name: PRAXA_NATS_KEY_FILE, value: /etc/nats-certificate/tls.key }
{{- end }}
{{- if .Values.nats.credentialsSecret }}
- { name: PRAXA_NATS_CREDENTIALS_FILE, value: /etc/nats-credentials/user.creds }
{{- end }}
{{- if .Values.postgres.urlSecret }}
{{ include "praxa.fromSecret" (list "PRAXA_DATABASE_URL" .Values.postgres.urlSecret "url") }}
{{- else }}
{{ include "praxa.fromSecret" (list "POSTGRES_PASSWORD" (include "praxa.secret" .) "POSTGRES_PASSWORD") }}
- { name: PRAXA_DATABASE_URL, value: "postgres://praxa:$(POSTGRES_PASSWORD)@{{ $name }}-postgres:5432/postgres" }
{{- end }}
{{- with .Values.postgres.sslMode | default (.Values.postgres.caSecret | empty | ternary "" "verify-full") }}
- { name: PGSSLMODE, value: {{ . }} }
{{- end }}
{{- if .Values.postgres.caSecret }}
- { name: PGSSLROOTCERT, value: /etc/postgres-ca/ca.crt }
{{- end }}
{{- end -}}

{{/* What each service is given beyond the stores, and which others it calls. */}}
{{- define "praxa.needs" -}}
gateway: { secrets: [PRAXA_OPERATOR_TOKEN], model: true, people: true, calls: [approval, billing, collector, scheduler, webhook-dispatcher] }
scheduler: { secrets: [PRAXA_MASTER_KEYS], model: true, calls: [approval] }
approval: { secrets: [], calls: [] }
billing: { secrets: [PRAXA_SIGNING_KEYS], calls: [] }
webhook-dispatcher: { secrets: [PRAXA_MASTER_KEYS], people: true, calls: [] }
collector: { secrets: [], calls: [] }
{{- end -}}

{{/* Takes the root and a service's name. Gives its settings over the defaults. */}}
{{- define "praxa.settings" -}}
{{- mergeOverwrite (deepCopy (first .).Values.defaults) (index (first .).Values.services (last .) | default dict) | toYaml -}}
{{- end -}}
