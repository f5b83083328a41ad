# For both architectures under one tag:
#
#   docker buildx build --platform linux/amd64,linux/arm64 --tag NAME --push .
#
# The compiler runs on the machine's own architecture, so nothing is emulated.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
RUN case "${TARGETARCH:-$(dpkg --print-architecture)}" in \
      amd64) arch=amd64 cpu=x86_64 gcc=gcc-x86-64-linux-gnu ;; \
      arm64) arch=arm64 cpu=aarch64 gcc=gcc-aarch64-linux-gnu ;; \
      *) echo "Kanidm has no image for $TARGETARCH" >&2; exit 1 ;; \
    esac \
 && echo "$cpu" > /cpu \
 && if [ "$arch" != "$(dpkg --print-architecture)" ]; then \
      apt-get update \
      && apt-get install --yes --no-install-recommends "$gcc" "libc6-dev-$arch-cross" \
      && rustup target add "$cpu-unknown-linux-gnu"; \
    fi
COPY . .
# Static, because the same files run as the agent inside Kanidm's image. Naming the target keeps
# the flags away from build scripts and macros.
RUN --mount=type=cache,id=kaniward-$TARGETARCH,target=/src/target \
    target="$(cat /cpu)-unknown-linux-gnu" \
 && export RUSTFLAGS="-C target-feature=+crt-static -C linker=$(cat /cpu)-linux-gnu-gcc" \
 && cargo build --locked --release --bin kaniward --target "$target" \
 && cargo build --locked --profile agent --package kaniward-agent --target "$target" \
 && install -D -t /programs "target/$target/release/kaniward" "target/$target/agent/kaniward-agent"

FROM scratch
COPY --from=build /programs/ /usr/local/bin/
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/kaniward"]
