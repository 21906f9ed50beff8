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
