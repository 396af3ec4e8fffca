version: v2
lint:
  use: [STANDARD]
  except:
    # Every write has the same reply, and a batch carries the unary methods' own requests.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
  # Kubelet fixes the names in these.
  ignore: [dra_store/kubelet_api]
breaking:
  use: [FILE]
