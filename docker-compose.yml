# docker compose up --exit-code-from adapter
# docs/containers.md lists the variables.

x-common: &common
  build:
    context: .
    args:
      EXTRAS: ${EXTRAS:-}
      TORCH_INDEX: ${TORCH_INDEX-https://download.pytorch.org/whl/cpu}
  init: true
  user: "0" # only until the entry point has become the owner of ./runs
  stop_grace_period: 30s # to reach a checkpoint

services:
  controller:
    <<: *common
    command: [controller, --bind, "tcp://0.0.0.0:5555", --out, runs]
    environment:
      MULTIAGENTRL_KEY: /key/link.key
    volumes:
      - ./runs:/runs
      - ${MOUNT:-./docker}:/mine:ro
      - key:/key
      - cache:/cache
    mem_limit: ${MEMORY:-4g}
    healthcheck: &healthcheck
      test: [CMD, multiagentrl, status]
      interval: 10s
      timeout: 10s
      start_period: 30s

  adapter:
    <<: *common
    command: [adapter, --wait, "25"]
    environment:
      MULTIAGENTRL_CONTROLLER: tcp://controller:5555
      MULTIAGENTRL_KEY: /key/link.key
      SIMULATOR: ${SIMULATOR:-}
      AGENTS: ${AGENTS:-}
      OPTIONS: ${OPTIONS:-}
      LEARN_GAMES: ${LEARN_GAMES:-}
      TEST_GAMES: ${TEST_GAMES:-}
      SEED: ${SEED:-}
      EXPERIMENT: ${EXPERIMENT:-}
      REPLICAS: ${REPLICAS:-1}
      ARGUMENTS: ${ARGUMENTS:-}
    volumes:
      - ./runs:/runs:ro
      - ${MOUNT:-./docker}:/mine:ro
      - key:/key
      - cache:/cache
    depends_on:
      - controller # the adapter waits for it, and for the key, by itself
    deploy:
      mode: replicated
      replicas: ${REPLICAS:-1}

  serve:
    <<: *common
    profiles: [serve]
    command: [serve, "runs/${RUN:-pacman}", --bind, "tcp://0.0.0.0:5555"]
    environment:
      MULTIAGENTRL_KEY: /key/link.key
    ports:
      - "${PUBLISH:-127.0.0.1:5555}:5555"
    volumes:
      - ./runs:/runs:ro
      - ${MOUNT:-./docker}:/mine:ro
      - key:/key
      - cache:/cache
    mem_limit: ${MEMORY:-4g}
    healthcheck: *healthcheck

volumes:
  key:
  cache:
