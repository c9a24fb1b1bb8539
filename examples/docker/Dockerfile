# Fails to build when envdoctor finds that the image would fail on the target machine. The build needs no GPU.
#
#   docker build --build-context envdoctor=PATH/TO/ENVDOCTOR/CHECKOUT .
#
# envdoctor is installed from that checkout.
FROM python:3.12-slim

# Triton compiles a launcher in C before it runs its first kernel.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir torch==2.6.0 numpy setuptools

# The gate. Keep it after every RUN, ENV and USER, so that it sees the image as it will run.
# It installs envdoctor apart from your packages, and removes it within the same layer.
ARG TARGET_GPU=H100
ARG TARGET_DRIVER=535
RUN --mount=type=bind,from=envdoctor,target=/mnt \
    export PYTHONDONTWRITEBYTECODE=1 && doctor=$(mktemp -d) && cp -r /mnt "$doctor/source" && \
    python3 -m venv "$doctor" && "$doctor/bin/pip" install --quiet --no-cache-dir "$doctor/source" && \
    "$doctor/bin/envdoctor" check --python python3 \
        --target-gpu "$TARGET_GPU" --target-driver "$TARGET_DRIVER" --require device --require compile && \
    rm -rf "$doctor"
