# PostgreSQL, the scheduler and the backoffice, for the app in app/jobs.py.
# Put DATABASE_PASSWORD and ADMIN_PASSWORD in a .env file beside this one, then:  docker compose up --build
name: tick

x-tick: &tick
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  # Longer than shutdown_grace (30s), so that a tick can record how its runs ended. Docker's default is 10s.
  stop_grace_period: 60s
  depends_on:
    db:
      condition: service_healthy
  volumes:
    - ./app:/app:ro

x-settings: &settings
  TICK_APP: jobs:app
  TICK_DATABASE_URL: postgresql://tick@db/tick
  PGPASSWORD: ${DATABASE_PASSWORD:?set it in .env}
  # Without this, each new container would be a new host, and the old one would seem to have stopped ticking.
  TICK_HOST: compose

services:
  db:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tick
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set it in .env}
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "tick"]
      interval: 2s
      retries: 30
    volumes:
      - data:/var/lib/postgresql/data

  # The image's own command is `run --forever`. While you develop, add:  command: [run, --forever, --reload]
  tick:
    <<: *tick
    environment: *settings

  web:
    <<: *tick
    command: [serve, --host, 0.0.0.0]
    environment:
      <<: *settings
      TICK_ADMIN_PASSWORD: ${ADMIN_PASSWORD:?set it in .env}
    ports:
      - 127.0.0.1:8000:8000

volumes:
  data:
