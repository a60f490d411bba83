# A rehearsal on synthetic data. Its sites approve whatever is proposed, unread,
# so never give them real data.
name: fairsum

x-party: &party
  image: ${FAIRSUM_IMAGE:-fairsum:local}
  pull_policy: never # Fairsum has no published image, so one of that name is a stranger's
  entrypoint: [sh, -euc]
  init: true # as process 1, a waiting shell would ignore SIGTERM
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, fairsum, health, "127.0.0.1:8081", --ready]
    interval: 15s
    start_period: 2m

x-environment: &environment
  FAIRSUM_HEALTH: 127.0.0.1:8081
  OMP_NUM_THREADS: "1" # the parties share this machine's cores

x-site: &site
  <<: *party
  command:
    - |
      [ -e data ] || fairsum data synthetic --seed "$$SEED" --out data
      [ -e home ] || fairsum participant init home --name "$$SITE"
      cp home/card.json /outbox/card.partial
      mv /outbox/card.partial /outbox/card.json
      until [ -e /inbox/proposal.json ]; do sleep 1; done
      fairsum participant approve home /inbox/proposal.json \
        --data data/train.csv --test data/test.csv --yes
      exec fairsum participant run home

# An outbox stands in for mail: it holds a card or the proposal, and only its owner writes to it.
services:
  coordinator:
    <<: *party
    command:
      - |
        [ -e example ] || fairsum data synthetic --out example
        [ -e hub ] || fairsum coordinator init hub --host coordinator
        for site in north south east; do
          until [ -e "/inbox/$$site/card.json" ]; do sleep 1; done
        done
        [ -e /outbox/proposal.json ] || fairsum coordinator propose hub example/plan.toml \
          --card /inbox/north/card.json --card /inbox/south/card.json --card /inbox/east/card.json \
          --address coordinator:8443 --out /outbox/proposal.json
        exec fairsum coordinator run hub /outbox/proposal.json --out run
    environment: *environment
    networks: [north, south, east]
    volumes:
      - coordinator:/var/lib/fairsum
      - coordinator-outbox:/outbox
      - north-outbox:/inbox/north:ro
      - south-outbox:/inbox/south:ro
      - east-outbox:/inbox/east:ro
  north:
    <<: *site
    environment: {<<: *environment, SITE: north, SEED: "1"}
    networks: [north]
    volumes: ["north:/var/lib/fairsum", "north-outbox:/outbox", "coordinator-outbox:/inbox:ro"]
  south:
    <<: *site
    environment: {<<: *environment, SITE: south, SEED: "2"}
    networks: [south]
    volumes: ["south:/var/lib/fairsum", "south-outbox:/outbox", "coordinator-outbox:/inbox:ro"]
  east:
    <<: *site
    environment: {<<: *environment, SITE: east, SEED: "3"}
    networks: [east]
    volumes: ["east:/var/lib/fairsum", "east-outbox:/outbox", "coordinator-outbox:/inbox:ro"]

# One for each site, so that a site reaches the coordinator and nothing else.
networks:
  north: {internal: true}
  south: {internal: true}
  east: {internal: true}

volumes:
  coordinator:
  coordinator-outbox:
  north:
  north-outbox:
  south:
  south-outbox:
  east:
  east-outbox:
