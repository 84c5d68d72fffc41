# From the repository's root: docker build --file deploy/container/Dockerfile --tag onlooker .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin onlooker && mkdir /state

# The C library and CA certificates, with no shell and no package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/onlooker /usr/local/bin/onlooker
# A new named volume takes its owner from this folder.
COPY --from=build --chown=65532:65532 /state /var/lib/onlooker
USER 65532:65532
VOLUME /var/lib/onlooker
ENTRYPOINT ["/usr/local/bin/onlooker"]
