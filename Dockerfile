# An image of shardd and shardctl and nothing else, which runs as a user without privileges.
#
#   docker build --build-arg VERSION=$(git describe --tags --always) --tag shardd .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH make build VERSION=$VERSION
RUN mkdir -p /state/shardd

FROM scratch
COPY --from=build /src/bin/shardd /src/bin/shardctl /usr/local/bin/
# A new volume at /var/lib/shardd takes its owner from this directory.
COPY --from=build --chown=65532:65532 /state/ /var/lib/
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 7400 7500
ENTRYPOINT ["shardd"]
CMD ["start", "--data", "/var/lib/shardd/data"]
