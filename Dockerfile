FROM python:3.11-slim

# For example --build-arg EXTRAS=farama,deep
ARG EXTRAS=""
# PyTorch's CPU build. Empty takes pip's usual one, which brings several GB of CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 HOME=/cache

# Dependencies come first, so that a change to the source does not install them again.
COPY pyproject.toml docker/requirements.py /source/
RUN python /source/requirements.py /source/pyproject.toml "$EXTRAS" > /source/requirements.txt \
    && if grep '^torch' /source/requirements.txt > /source/torch.txt && [ -n "$TORCH_INDEX" ]; then \
        pip install --no-deps --index-url "$TORCH_INDEX" -r /source/torch.txt; \
    fi \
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
