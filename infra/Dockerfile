# The image of every node. Build it from the repository's root:
#   docker build -f infra/Dockerfile -t abtest .
# It holds no engine: abtest installs each pinned one into the cache volume. Engines compile kernels
# when they start, hence the CUDA toolkit and the compiler.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04

RUN apt-get update \
 && apt-get install -y --no-install-recommends build-essential libnuma1 python3-dev python3-venv rsync tini wget \
 && rm -rf /var/lib/apt/lists/*

COPY requirements.lock /src/
RUN python3 -m venv /opt/abtest && /opt/abtest/bin/pip install --no-cache-dir --no-deps -r /src/requirements.lock
COPY pyproject.toml README.md LICENSE /src/
COPY abtest /src/abtest
RUN /opt/abtest/bin/pip install --no-cache-dir --no-deps /src
COPY experiments /experiments

# Without this file Ray asks cloud metadata addresses where it runs, even with usage stats off.
RUN echo '{}' > /root/ray_bootstrap_config.yaml
ENV PATH=/opt/abtest/bin:$PATH \
    XDG_CACHE_HOME=/cache \
    SGLANG_CACHE_DIR=/cache/sglang \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI= \
    HF_HUB_DISABLE_TELEMETRY=1

# While a dead raylet stays an unreaped zombie, its actors and their servers live on and hold GPUs.
ENTRYPOINT ["tini", "--"]
