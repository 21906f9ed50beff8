groups:
  - name: sut-serve
    rules:
      - alert: SutDown
        expr: up{job="sut-serve"} == 0 or absent(up{job="sut-serve"})
        for: 1m
        labels: {severity: critical}
        annotations: {summary: A server cannot be scraped}

      - alert: SutEngineNotReady
        expr: sut_engine_ready == 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: The engine is down; the log has the cause}

      - alert: SutEngineRestarting
        expr: increase(sut_engine_restarts_total[15m]) > 1.5
        labels: {severity: warning}
        annotations: {summary: The engine keeps failing; check its memory}

      - alert: SutFailingRequests
        expr: |
          sum(rate(sut_requests_total{outcome=~"error|unavailable"}[5m]))
            / sum(rate(sut_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over 1% of requests fail}

      - alert: SutRefusingRequests
        expr: |
          sum(rate(sut_requests_total{outcome="refused"}[5m]))
            / sum(rate(sut_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Over 1% of requests find the queue full; add replicas}

      - alert: SutDegrading
        expr: rate(sut_degraded_requests_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Thresholds keep being lowered under load; add replicas}

      - alert: SutCacheFull
        expr: sut_kv_cache_usage_ratio > 0.8 and sut_requests_waiting > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Requests wait for the cache; raise --cache-tokens}

      - alert: SutMissingLatencyGoal
        expr: |
          sut_latency_goal_seconds > 0
            and avg_over_time(sut_latency_goal_p95_seconds[5m]) > 1.2 * sut_latency_goal_seconds
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Interactive p95 latency is over its goal; lower the floors or add replicas}

      - alert: SutConfigNotReloaded
        expr: sut_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: The last reload was refused and the old config still holds; the log has the cause}

      - alert: SutModelNotLoading
        expr: increase(sut_model_loads_total{outcome="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Model {{ $labels.model }} failed to load; the log has the cause"}

      - alert: SutModelFellBack
        expr: sut_model_fallback == 1
        labels: {severity: warning}
        annotations: {summary: "Model {{ $labels.model }} failed its check on the GPU, and runs slowly with {{ $labels.to }}; the log has the cause"}

      - alert: SutModelsThrashing
        expr: sum without (model) (rate(sut_model_load_seconds_total[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Models are loading for a quarter of the time; raise --max-loaded-models}

      - alert: SutClientOverQuota
        expr: sum by (client) (rate(sut_client_requests_total{outcome="over_quota"}[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations: {summary: "Client {{ $labels.client }} keeps running out of its quota"}
