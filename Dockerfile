FROM python:3.11-slim

# For example --build-arg EXTRAS=farama,deep
ARG EXTRAS=""
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 HOME=/cache

# Dependencies come first, so that a change to the source does not install them again.
COPY pyproject.toml docker/requirements.py /source/
RUN python /source/requirements.py /source/pyproject.toml "$EXTRAS" > /source/requirements.txt \
    && pip install --only-binary :all: -r /source/requirements.txt

COPY README.md /source/
COPY multiagentrl /source/multiagentrl
RUN pip install --no-deps /source \
    && rm -r /source \
    && useradd --uid 1000 --no-create-home player \
    && install -d -o player /runs /key /cache
COPY docker/entrypoint.py /entrypoint.py

USER player
WORKDIR /
ENTRYPOINT ["python", "/entrypoint.py"]
CMD ["run", "pacman"]
