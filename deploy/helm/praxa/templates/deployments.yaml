{{- $name := include "praxa.name" . }}
{{- range $service, $needs := include "praxa.needs" . | fromYaml }}
{{- $settings := include "praxa.settings" (list $ $service) | fromYaml }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "praxa.metadata" (list $ $service) | nindent 2 }}
spec:
  {{- if not $settings.autoscaling.enabled }}
  replicas: {{ $settings.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "praxa.selector" (list $ $service) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "praxa.selector" (list $ $service) | nindent 8 }}
        {{- with $settings.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- include "praxa.configAnnotation" $ | nindent 8 }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        {{- with $settings.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "praxa.pod" (list $ 65532) | nindent 6 }}
      {{- include "praxa.volumes" $ | nindent 6 }}
      {{- include "praxa.companions" (list $ $settings) | nindent 6 }}
      terminationGracePeriodSeconds: {{ $settings.terminationGracePeriodSeconds }}
      nodeSelector: {{ toJson $settings.nodeSelector }}
      tolerations: {{ toJson $settings.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "praxa.selector" (list $ $service) | nindent 14 }}
      containers:
        - name: {{ $service }}
          {{- include "praxa.container" $ | nindent 10 }}
          args: [serve, {{ $service }}]
          ports:
            - { name: http, containerPort: 7420 }
            - { name: metrics, containerPort: 9464 }
          resources: {{ toJson $settings.resources }}
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: "/readyz?only=stores", port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # New connections keep coming until the Service has dropped this pod.
            preStop:
              exec: { command: [sleep, "5"] }
          {{- with compact (list (and $needs.model $.Values.modelSecret) (and $needs.people $.Values.peopleSecret)) }}
          envFrom:
            {{- range . }}
            - secretRef: { name: {{ quote . }} }
            {{- end }}
          {{- end }}
          env:
            {{- include "praxa.storeVariables" $ | nindent 12 }}
            - { name: PRAXA_LISTEN, value: "0.0.0.0:7420" }
            - { name: PRAXA_METRICS_LISTEN, value: "0.0.0.0:9464" }
            {{- range prepend $needs.secrets "PRAXA_SERVICE_TOKEN" }}
            {{- include "praxa.fromSecret" (list . (include "praxa.secret" $) .) | nindent 12 }}
            {{- end }}
            {{- range $needs.calls }}
            - { name: PRAXA_{{ upper . | replace "-" "_" }}_URL, value: "http{{ if $.Values.grpc.tlsSecret }}s{{ end }}://{{ $name }}-{{ . }}:7420" }
            {{- end }}
            {{- if $.Values.grpc.tlsSecret }}
            - { name: PRAXA_GRPC_CA_FILE, value: /etc/grpc-tls/ca.crt }
            - { name: PRAXA_GRPC_CERTIFICATE_FILE, value: /etc/grpc-tls/tls.crt }
            - { name: PRAXA_GRPC_KEY_FILE, value: /etc/grpc-tls/tls.key }
            {{- end }}
            {{- with $.Values.observability.otlpEndpoint }}
            - { name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }} }
            {{- end }}
            {{- with $settings.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "praxa.metadata" (list $ $service) | nindent 2 }}
  annotations: {{ toJson $settings.serviceAnnotations }}
spec:
  selector:
    {{- include "praxa.selector" (list $ $service) | nindent 4 }}
  ports:
    - { name: http, port: 7420, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "praxa.metadata" (list $ $service) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "praxa.selector" (list $ $service) | nindent 6 }}
{{- if $settings.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "praxa.metadata" (list $ $service) | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-{{ $service }} }
  minReplicas: {{ max 1 $settings.replicas }}
  maxReplicas: {{ max $settings.replicas $settings.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ $settings.autoscaling.targetCpuPercent }} }
{{- end }}
{{- end }}
