version: "2"
run:
  build-tags: [etcd, grpcurl, manual, production, browser, screenshots, sample]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, intrange, misspell, modernize, nilerr, nolintlint, revive, unconvert, unparam, usetesting]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
