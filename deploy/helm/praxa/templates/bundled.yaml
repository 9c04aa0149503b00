{{- $name := include "praxa.name" . }}
{{- range $server, $port := dict "nats" 4222 "postgres" 5432 }}
{{- $values := index $.Values $server }}
{{- if not $values.urlSecret }}
{{- if eq $server "nats" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "praxa.metadata" (list $ $server) | nindent 2 }}
data:
  nats.conf: |
    port: 4222
    http: 8222
    authorization { user: praxa, password: $NATS_PASSWORD }
    jetstream { store_dir: /data, max_file_store: 1TB, sync_interval: always }
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "praxa.metadata" (list $ $server) | nindent 2 }}
spec:
  selector:
    {{- include "praxa.selector" (list $ $server) | nindent 4 }}
  ports:
    - { name: {{ $server }}, port: {{ $port }} }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "praxa.metadata" (list $ $server) | nindent 2 }}
spec:
  serviceName: {{ $name }}-{{ $server }}
  replicas: 1
  selector:
    matchLabels:
      {{- include "praxa.selector" (list $ $server) | nindent 6 }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.bundled.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ $values.bundled.storage }} }
  template:
    metadata:
      labels:
        {{- include "praxa.selector" (list $ $server) | nindent 8 }}
    spec:
      {{- include "praxa.pod" (list $ 999) | nindent 6 }}
      volumes:
        {{- if eq $server "nats" }}
        - { name: config, configMap: { name: {{ $name }}-nats } }
        {{- else }}
        - { name: scratch, emptyDir: {} }
        {{- end }}
      containers:
        - name: {{ $server }}
          image: {{ $values.bundled.image | quote }}
          {{- include "praxa.restricted" $ | nindent 10 }}
          resources: {{ toJson $values.bundled.resources }}
          ports:
            - { name: {{ $server }}, containerPort: {{ $port }} }
          {{- if eq $server "nats" }}
          args: [--config, /etc/praxa/nats.conf]
          env:
            {{- include "praxa.fromSecret" (list "PASSWORD" (include "praxa.secret" $) "NATS_PASSWORD") | nindent 12 }}
            # Without the quotes, NATS would read some passwords as numbers.
            - { name: NATS_PASSWORD, value: '"$(PASSWORD)"' }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /etc/praxa, readOnly: true }
          readinessProbe:
            httpGet: { path: /healthz, port: 8222 }
          {{- else }}
          args: [-c, max_connections=400, -c, jit=off]
          env:
            - { name: POSTGRES_USER, value: praxa }
            - { name: POSTGRES_DB, value: postgres }
            - { name: PGDATA, value: /var/lib/postgresql/data/praxa }
            {{- include "praxa.fromSecret" (list "POSTGRES_PASSWORD" (include "praxa.secret" $) "POSTGRES_PASSWORD") | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/postgresql/data }
            - { name: scratch, mountPath: /var/run/postgresql, subPath: run }
            - { name: scratch, mountPath: /tmp, subPath: tmp }
          readinessProbe:
            exec: { command: [pg_isready, -h, 127.0.0.1, -U, praxa, -d, postgres] }
          {{- end }}
{{- end }}
{{- end }}
