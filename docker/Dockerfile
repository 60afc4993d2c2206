# From the root of the repository: docker build -f docker/Dockerfile -t hopq .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY actors actors
COPY broker broker
COPY hopq hopq
COPY monitoring monitoring
COPY node_worker node_worker
RUN python -m venv /opt/hopq && /opt/hopq/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.12-slim
# `hopq` owns the cluster's secrets. `runner` is its first user, and so the account that tasks get.
RUN apt-get update && apt-get install -y --no-install-recommends openssl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 900 --create-home hopq \
    && useradd --uid 1000 --create-home runner \
    && install -d -o hopq -m 700 /srv/scheduler /srv/nodes \
    && install -d -o hopq -m 755 /srv/broker /srv/grafana \
    && install -d -o runner -m 755 /srv/work
COPY --from=build /opt/hopq /opt/hopq
COPY docker/entry.py /opt/hopq/entry.py
COPY docker/settings.toml /etc/hopq/settings.toml
ENV PATH=/opt/hopq/bin:$PATH
USER hopq
WORKDIR /srv/work
CMD ["hopq", "--help"]
