ARG BUILD_IMAGE=rust:1.95-bookworm
# Give an image with Node, or whatever else your stdio MCP servers run on. It needs glibc 2.36 or later.
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
# `false` builds sooner, and may run a little slower.
ARG CARGO_PROFILE_RELEASE_LTO=thin
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin praxa && cp target/release/praxa /praxa

FROM ${RUNTIME_IMAGE}
# For stdio MCP servers, such as the shop example's.
RUN if ! command -v python3 && command -v apt-get && [ "$(id -u)" = 0 ]; then \
      apt-get update && apt-get install -y --no-install-recommends python3 && rm -rf /var/lib/apt/lists; \
    fi
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /praxa /usr/local/bin/praxa
USER 65532:65532
ENV HOME=/tmp
EXPOSE 7420 9464
ENTRYPOINT ["praxa"]
