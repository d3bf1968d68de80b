# Dependencies only, for amd64 and arm64. cloudrl sends the code with each submission.
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}

# For --virtual-display and videos. Add build-essential or git if a dependency needs them.
ARG APT_PACKAGES="ffmpeg xvfb"
RUN if [ -n "$APT_PACKAGES" ]; then apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $APT_PACKAGES \
    && rm -rf /var/lib/apt/lists/*; fi
RUN python3 -m pip install --no-cache-dir uv

# The environment, and any other Python that a project asks for, go where every user can read them.
ENV VIRTUAL_ENV=/opt/venv UV_PROJECT_ENVIRONMENT=/opt/venv UV_PYTHON_INSTALL_DIR=/opt/python \
    UV_LINK_MODE=copy PATH=/opt/venv/bin:$PATH
ARG UV_COMPILE_BYTECODE=1

# Each pattern may match nothing; the Dockerfile is there because COPY needs one file.
COPY Dockerfile pyproject.toml* uv.lock* uv.toml* requirements*.txt constraints*.txt /deps/

# From uv.lock, else pyproject.toml if it lists dependencies, else requirements.txt.
RUN --mount=type=cache,target=/root/.cache/uv set -e; cd /deps; uv venv /opt/venv; \
    if [ -f uv.lock ]; then uv sync --frozen --no-install-workspace --no-dev; exit; fi; \
    if [ -f pyproject.toml ]; then listed=$(uv run --no-project --with tomli python -c \
        "import tomli; print(*tomli.load(open('pyproject.toml', 'rb')).get('project', {}).get('dependencies', []))"); fi; \
    if [ -n "$listed" ]; then uv pip install -r pyproject.toml; \
    elif [ -f requirements.txt ]; then uv pip install -r requirements.txt; fi

# For cloudrl's runner. Whatever the project installed keeps its version.
RUN --mount=type=cache,target=/root/.cache/uv \
    uv pip freeze > /deps/installed.txt && uv pip install -c /deps/installed.txt boto3 pip

# `uv run` uses the environment as it is, and needs no home folder.
ENV UV_NO_SYNC=1 UV_NO_CACHE=1
RUN mkdir -p /app && chmod 1777 /app
WORKDIR /app
