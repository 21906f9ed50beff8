# docker compose up                                      the CPU server and Prometheus
# docker compose --profile gpu up sut-gpu prometheus     the GPU server and Prometheus
#
# Folders in ./models are served by name: SUT_MODELS="en-de my-model" docker compose up

x-server: &server
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  environment:
    SUT_MODELS: ${SUT_MODELS:-en-de stories}
  volumes:
    - ${SUT_MODELS_DIR:-./models}:/models:ro
    - cache:/home/sut

services:
  sut:
    <<: *server
    image: sut-serve:cpu
    build: {context: ., target: cpu}
    ports: ["127.0.0.1:8000:8000"]

  sut-gpu:
    <<: *server
    profiles: [gpu]
    image: sut-serve:cuda
    build: {context: ., target: cuda}
    ports: ["127.0.0.1:8001:8000"]
    networks:
      default:
        aliases: [sut]  # the name that Prometheus looks up
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus

volumes:
  cache:  # Hugging Face downloads and compiled kernels
  prometheus:
