# A witness and a monitor for one Tracekit signer. docs/deploy.md lists the variables.
name: onlooker

x-onlooker: &onlooker
  build:
    context: ../..
    dockerfile: deploy/container/Dockerfile
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # SQLite's temporary files.
  tmpfs: [/tmp]
  environment:
    ONLOOKER_ALERT_WEBHOOK:

services:
  witness:
    <<: *onlooker
    command:
      - witness
      - --state=/var/lib/onlooker
      - --name=${WITNESS_NAME:?such as witness.example.org/w1}
      - --log=${LOG_KEY:?the first line of tracekit signer vkey}
      - --listen=:7380
      - --metrics-listen=:7382
    ports: ["127.0.0.1:7380:7380", "127.0.0.1:7382:7382"]
    networks: [default, records]
    volumes: ["witness:/var/lib/onlooker"]

  monitor:
    <<: *onlooker
    command:
      - monitor
      - --state=/var/lib/onlooker
      - --log=${LOG_URL:-http://signer:9464}
      - --log-key=${LOG_KEY:?the first line of tracekit signer vkey}
      - --listen=:7381
    ports: ["127.0.0.1:7381:7381"]
    networks: [default, records]
    volumes: ["monitor:/var/lib/onlooker"]

networks:
  # The signer joins this network, and no agent may: its port 9464 serves every tenant's records to whoever connects.
  records:
    name: tracekit-records
    internal: true

volumes:
  witness:
  monitor:
