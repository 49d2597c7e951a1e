name: format-1
vary: [endpoint]
artifact: ./model
capture: chat
arms:
  a: {endpoint: "http://127.0.0.1:41461/v1"}
  b: {endpoint: "http://127.0.0.1:36967/v1"}
workload: {requests: requests.jsonl}
load: {concurrency: 1, check: 1}
trials: 12
