# Prometheus alert rules for the warmfront proxy. alerts.test.yml shows when each one fires.
groups:
  - name: warmfront
    rules:
      - alert: WarmfrontDown
        expr: up{job="warmfront"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The proxy at {{ $labels.instance }} does not answer."

      # Against the route's own past, since some routes never had anything to reuse.
      - alert: WarmfrontHitRateFell
        expr: |
          sum by (route, model) (rate(warmfront_input_tokens_total{kind="read"}[30m]))
            / sum by (route, model) (rate(warmfront_input_tokens_total{kind!="unknown"}[30m]))
            < (
              sum by (route, model) (rate(warmfront_input_tokens_total{kind="read"}[6h] offset 30m))
                / sum by (route, model) (rate(warmfront_input_tokens_total{kind!="unknown"}[6h] offset 30m))
            ) - 0.25
          and sum by (route, model) (increase(warmfront_requests_total[30m])) > 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The hit rate of {{ $labels.route }} fell by over 25 points. The report says what changed."

      - alert: WarmfrontCachingLosesMoney
        expr: |
          sum by (route, model) (increase(warmfront_input_usd_total[1h]))
            > 1.05 * sum by (route, model) (increase(warmfront_uncached_usd_total[1h]))
          and sum by (route, model) (increase(warmfront_input_usd_total[1h])) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.route }} pays to write a cache that it does not read."

      - alert: WarmfrontUpstreamUnreachable
        expr: sum by (upstream) (increase(warmfront_upstream_failures_total[5m])) > 5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Calls to the upstream {{ $labels.upstream }} get no reply."

      - alert: WarmfrontChangesRefused
        expr: sum(increase(warmfront_retries_total[15m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A host keeps refusing warmfront's changes, so calls are sent twice."

      - alert: WarmfrontLogFailing
        expr: increase(warmfront_unlogged_requests_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The proxy at {{ $labels.instance }} cannot write its log. Calls go on."

      - alert: WarmfrontWorkersDying
        expr: increase(warmfront_worker_starts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The workers at {{ $labels.instance }} keep being replaced."
