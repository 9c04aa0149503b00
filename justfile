set positional-arguments

# Start everything, or run one task and print its answer
dev *arguments:
    scripts/dev "$@"

# Run the tests, or those whose names contain a word
test *arguments:
    scripts/test "$@"

# Start it in Docker Compose: just up [--config FILE] [--observe]
up *arguments:
    scripts/up "$@"

# Stop the containers. The data stays, unless you add --volumes
down *arguments:
    docker compose --file deploy/compose/compose.yaml --profile observe down "$@"

# Build a Debian package and an archive in dist/
dist *arguments:
    scripts/dist "$@"

# Run mixed work on two replicas of everything while breaking them, and check the promises
chaos seed runs="2100" faults="50":
    PRAXA_CHAOS="$1 $2 $3" PRAXA_TEST_TIMEOUT=0 scripts/test chaos:: --nocapture

# Measure the release build, beside the peers: just bench [MEASURE...]
bench *measures:
    tests/bench/run "$@"
