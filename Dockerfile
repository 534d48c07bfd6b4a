# One image with both programs: selvage, its entry point, and selvage-operator.
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --workspace --bin selvage --bin selvage-operator \
    && install -D --strip -t /out target/release/selvage target/release/selvage-operator

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/ /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["selvage"]
