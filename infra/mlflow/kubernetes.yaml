# MLflow on PostgreSQL, serving its own artifacts. It has no login, so it is reachable only inside the cluster.
# First: kubectl create secret generic mlflow-database --from-literal=password="$(openssl rand -hex 24)"
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mlflow
spec:
  serviceName: mlflow
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      containers:
        - name: postgres
          image: postgres:17
          args: [-c, listen_addresses=127.0.0.1]
          env:
            - {name: POSTGRES_USER, value: mlflow}
            - {name: PGDATA, value: /data/postgres}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow-database, key: password}
          volumeMounts:
            - {name: data, mountPath: /data}
        - name: mlflow
          image: abtest:latest  # as pushed to your registry
          args:
            - mlflow
            - server
            - --host=0.0.0.0
            - --port=5000
            - --allowed-hosts=mlflow,mlflow:5000,localhost:*,127.0.0.1:*
            - --backend-store-uri=postgresql+psycopg2://mlflow@127.0.0.1/mlflow
            - --artifacts-destination=/data/artifacts
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow-database, key: password}
          readinessProbe:
            httpGet: {path: /health, port: 5000}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 200Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports:
    - {port: 5000}
