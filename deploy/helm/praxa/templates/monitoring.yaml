{{- if .Values.observability.prometheusOperator }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "praxa.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "praxa.selector" (list . "") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "praxa.metadata" (list . "") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
