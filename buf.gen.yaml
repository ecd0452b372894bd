version: v2
plugins:
  - local: [go, tool, -modfile=tools/proto/go.mod, protoc-gen-go]
    out: .
    opt: module=github.com/shardd/shardd
  - local: [go, tool, -modfile=tools/proto/go.mod, protoc-gen-go-grpc]
    out: .
    opt: module=github.com/shardd/shardd
  - local: [go, tool, -modfile=tools/proto/go.mod, protoc-gen-go-vtproto]
    out: .
    opt: [module=github.com/shardd/shardd, features=marshal+unmarshal+unmarshal_unsafe+size]
