# The flows' deployments, for `gdfm up` or for `prefect deploy --all` on your own server.
name: gdfm
prefect-version: 3.9.8

# The flows come from the installed package, so there is no code to fetch. Relative paths start at
# the folder from which they were deployed, or else they would land in a worker's temporary folder.
# If the worker is on another machine, give its absolute path as `directory`.
build:
  - prefect.deployments.steps.run_shell_script:
      id: deploy-folder
      script: pwd
      stream_output: false
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ deploy-folder.stdout }}"

deployments:
  - name: preprocess-criteo
    entrypoint: gdfm.pipelines.flows.preprocess
    parameters: {dataset: criteo, raw: data/raw/criteo, out: data/prepared/criteo}
    work_pool: {name: gdfm}

  - name: preprocess-taobao
    entrypoint: gdfm.pipelines.flows.preprocess
    parameters: {dataset: taobao, raw: data/raw/taobao, out: data/prepared/taobao}
    work_pool: {name: gdfm}

  - name: train-criteo
    entrypoint: gdfm.pipelines.flows.train
    parameters: {data: data/prepared/criteo, method: gdfm}
    work_pool: {name: gdfm}

  - name: train-taobao
    entrypoint: gdfm.pipelines.flows.train
    parameters: {data: data/prepared/taobao, method: gdfm}
    work_pool: {name: gdfm}

  - name: compare-criteo
    entrypoint: gdfm.pipelines.flows.compare
    parameters: {data: data/prepared/criteo, out: runs/criteo-comparison}
    work_pool: {name: gdfm}

  - name: compare-taobao
    entrypoint: gdfm.pipelines.flows.compare
    parameters: {data: data/prepared/taobao, out: runs/taobao-comparison}
    work_pool: {name: gdfm}

  # `gdfm up` pauses a schedule whose dataset does not exist yet.
  - name: refresh-hourly
    entrypoint: gdfm.pipelines.flows.refresh
    parameters: {data: data/live, raw: data/incoming, run: runs/live, models: models/live}
    schedules:
      - cron: "10 * * * *"
    # The flow skips a run that finds another at work. Its lock ends with its process, while a
    # slot of Prefect's would stay taken after a hard kill.
    concurrency_limit: null
    work_pool: {name: gdfm}

  - name: append-live
    entrypoint: gdfm.pipelines.flows.append
    parameters: {data: data/live, raw: data/incoming, until: latest}
    work_pool: {name: gdfm}

  - name: rebuild-live
    entrypoint: gdfm.pipelines.flows.rebuild
    parameters: {data: data/live, raw: data/incoming, run: runs/live, models: models/live}
    work_pool: {name: gdfm}

  - name: forecast-live
    entrypoint: gdfm.pipelines.flows.forecast
    parameters: {data: data/live, out: data/live-forecast.csv}
    work_pool: {name: gdfm}
