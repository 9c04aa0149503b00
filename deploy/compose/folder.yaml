# `just up` adds this for a configuration that has a `cwd`, so that the scheduler finds the servers beside that file.
services:
  scheduler:
    volumes:
      - ${PRAXA_CONFIG_FOLDER:?}:/srv/praxa:ro
    environment:
      PRAXA_CONFIG: /srv/praxa/${PRAXA_CONFIG_NAME:?}
