# A Ray cluster on hosts that you reach by SSH, each with Docker and the NVIDIA container toolkit.
#   export RAY_AUTH_MODE=token               # ray up makes a token and copies it to the hosts
#   ray up infra/ssh-cluster.yaml --disable-usage-stats
#   ray dashboard infra/ssh-cluster.yaml     # a tunnel to http://127.0.0.1:8265
cluster_name: abtest
provider:
  type: local
  head_ip: head.example.com
  worker_ips: [gpu-1.example.com, gpu-2.example.com]
auth:
  ssh_user: ubuntu
docker:
  image: abtest:latest  # as pushed to your registry
  container_name: abtest
  run_options:
    - --shm-size=64g
    - --ulimit memlock=-1
    - --volume /var/cache/abtest:/cache
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
