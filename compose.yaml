# The web server, a Celery worker and Redis. `docker compose logs web` shows the link for the class.
# Each service tags its own image, since two builds of one tag collide. They share their layers.
x-app: &app
  build: .
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  volumes: [data:/data]
  depends_on: [redis]
  environment:
    PARC_REDIS_URL: redis://redis:6379/0
    PARC_ACCESS_KEY: ${PARC_ACCESS_KEY:-}
    PARC_JOB_SLOTS: ${PARC_JOB_SLOTS:-2}

services:
  web:
    <<: *app
    ports: ["8050:8050"]
  worker:
    <<: *app
    command: celery -A parc_dash.dashboard.server.celery_app worker
    healthcheck: {disable: true}
  redis:
    image: redis:7-alpine
    restart: unless-stopped
    # Cache entries have an expiry and the queue of tasks has none, so only the cache is evicted.
    command: ["redis-server", "--maxmemory", "500mb", "--maxmemory-policy", "volatile-lru", "--save", ""]

volumes:
  data:
