# `docker compose up` trains Pong. `.env.example` lists what you can set; see docs/cluster.md.

x-service: &service
  image: qfleet:cpu
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges"]
  logging:
    driver: json-file
    options: { max-size: 5m, max-file: "2" }

x-secrets: &secrets
  QFLEET_SECRET_FILE: /secrets/ray-token
  QFLEET_REDIS_PASSWORD_FILE: /secrets/redis-password

x-qfleet: &qfleet
  <<: *service
  depends_on:
    redis: { condition: service_healthy }
  healthcheck:
    test: [CMD, test, "!", -e, /tmp/failed]
    interval: 10s
    retries: 1

services:
  redis:
    <<: *service
    build: { context: ., dockerfile: deploy/Dockerfile }
    command: sh /opt/source/deploy/service.sh redis
    environment: *secrets
    volumes: ["secrets:/secrets"]
    healthcheck:
      test: [CMD, sh, /opt/source/deploy/service.sh, redis-answers]
      interval: 3s
      retries: 10

  learner:
    <<: *qfleet
    hostname: learner
    command: >-
      sh /opt/source/deploy/service.sh qfleet train "${QFLEET_GAME:-pong}"
      --run "runs/${QFLEET_RUN_NAME:-${QFLEET_GAME:-pong}}" ${QFLEET_PRESET:+--preset ${QFLEET_PRESET}}
      --listen learner --redis redis://redis --actors 0 --no-tensorboard ${QFLEET_FLAGS:-}
    environment:
      <<: *secrets
      QFLEET_RUN: runs/${QFLEET_RUN_NAME:-${QFLEET_GAME:-pong}}
    volumes: ["secrets:/secrets:ro", "runs:/work/runs"]
    stop_grace_period: 1m

  actors:
    <<: *qfleet
    command: sh /opt/source/deploy/service.sh qfleet join learner --actors 1
    environment: *secrets
    volumes: ["secrets:/secrets:ro"]
    deploy:
      replicas: ${QFLEET_ACTORS:-1}

  tensorboard:
    <<: *service
    command: tensorboard --logdir runs --host 0.0.0.0 --load_fast false --window_title qfleet
    volumes: ["runs:/work/runs:ro"]
    ports: ["127.0.0.1:${QFLEET_TENSORBOARD_PORT:-6006}:6006"]

volumes:
  runs:
  secrets:
