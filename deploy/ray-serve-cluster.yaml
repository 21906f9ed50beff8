# For a cluster whose nodes all have sut-serve[ray]: serve deploy deploy/ray-serve-cluster.yaml
# It listens on every interface of each node that runs a proxy, so it asks for keys.
http_options: {host: 0.0.0.0, port: 8000}
logging_config: {enable_access_log: false}  # some LibreTranslate clients put text and key in the URL
applications:
  - name: sut-serve
    import_path: sut_server.ray_serve:build
    args:  # the options of sut serve, such as models: [my-model] or config: /etc/sut.toml
      api_keys_file: /etc/sut-serve/api-keys  # on every node; no replica starts without it
    deployments:
      - name: sut
        user_config: {revision: 1}  # deploy another number, and the replicas read config again
        ray_actor_options: {num_cpus: 2}  # and its threads; add num_gpus: 1 for a replica per GPU
        autoscaling_config:
          min_replicas: 1
          max_replicas: 8
          target_ongoing_requests: 64  # half a batch
