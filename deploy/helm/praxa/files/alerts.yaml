groups:
  - name: praxa
    rules:
      - alert: PraxaConsumerBehind
        expr: max by (consumer) (praxa_consumer_lag) > 10000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The consumer {{ $labels.consumer }} is behind. The log is not trimmed while `archive` or `scheduler` is."
      - alert: PraxaLogFilling
        expr: max(praxa_log_fullness_ratio) > 0.5
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The run log is over half full. Admission stops at 70%.
      - alert: PraxaNotReady
        expr: max(praxa_troubles) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A store is full or a projection is stuck. The replica's /readyz and its log say which.
      - alert: PraxaSchedulerAway
        expr: absent(praxa_log_fullness_ratio)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No scheduler is reporting. Runs are not driven, archived or trimmed without one.
      - alert: PraxaBillingAway
        expr: absent(praxa_spend_micros_total)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No billing replica is reporting. Runs are not admitted or settled without one.
      - alert: PraxaRequestsFailing
        expr: sum(rate(praxa_http_request_seconds_count{status=~"5.."}[5m])) / sum(rate(praxa_http_request_seconds_count[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Over 5% of requests get a 5xx.
      - alert: PraxaModelFailing
        expr: sum by (model) (rate(praxa_model_call_seconds_count{result="failed"}[5m])) / sum by (model) (rate(praxa_model_call_seconds_count[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a quarter of the calls to {{ $labels.model }} fail."
      - alert: PraxaToolsNotAnswering
        expr: sum(increase(praxa_tool_call_seconds_count{result="no_response"}[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: Tool calls are going unanswered. Each such write waits for a person to reconcile it.
      - alert: PraxaSpendBeyondHolds
        expr: sum(increase(praxa_excess_micros_total[1h])) > 1000000
        labels: { severity: warning }
        annotations:
          summary: Providers reported over $1 more than runs held in the last hour, which the operator bears.
      - alert: PraxaApprovalsPilingUp
        expr: max(praxa_pending_approvals) > 1000
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Over 1,000 calls are waiting for a person.
      - alert: PraxaDeliveriesPilingUp
        expr: max(praxa_pending_deliveries) > 10000
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Over 10,000 webhook deliveries are waiting.
