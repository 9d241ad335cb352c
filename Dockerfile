FROM python:3.15-slim AS build
WORKDIR /source
RUN python -m venv /opt/parc
COPY pyproject.toml requirements.lock README.md ./
COPY assets assets
COPY parc_dash parc_dash
RUN /opt/parc/bin/pip install --no-cache-dir --constraint requirements.lock ".[redis]"

FROM python:3.15-slim
RUN useradd --no-create-home --uid 10001 parc && install -d -o parc -m 700 /data
COPY --from=build /opt/parc /opt/parc
# Only /data and /tmp are written to, so the root can be read-only.
ENV PATH=/opt/parc/bin:$PATH PYTHONDONTWRITEBYTECODE=1 OPENBLAS_NUM_THREADS=1 \
    PARC_HOST=0.0.0.0 PARC_PORT=8050 PARC_DATA_DIR=/data PARC_CACHE_DIR=/data/cache
USER 10001
VOLUME /data
EXPOSE 8050
HEALTHCHECK --start-period=20s CMD ["python", "-c", "import os, urllib.request as web; assert web.urlopen(f\"http://127.0.0.1:{os.environ['PARC_PORT']}/healthz\", timeout=4).read() == b'OK'"]
CMD ["parc-dash", "serve"]
