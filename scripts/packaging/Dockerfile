# From the top of the checkout: docker build -f scripts/packaging/Dockerfile -t kindlb .

FROM rust:1.95-bookworm AS build
# The build learns Debian's mirror from apt's lists.
RUN apt-get update
WORKDIR /kindlb
COPY . .
RUN scripts/packaging/build-binary && scripts/packaging/image-files target/published/kindlb /out

FROM debian:bookworm-slim
COPY --from=build /out /
# It stays root, because the group of the engine's socket differs between machines.
ENTRYPOINT ["kindlb"]
