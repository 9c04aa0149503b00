version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  # Most calls relay a body of the public API, so they share a few envelope messages.
  except:
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
breaking:
  use:
    - FILE
