# Copy to .gitlab-ci.yml. It expects a config named reportgen.yaml.
# On GitLab Free the job token cannot read artifacts. There, set the masked variable BASELINE_TOKEN to a read_api token.
variables:
  # REPLACE THIS with your copy of reportgen: a git URL, a checkout's folder or a wheel. It is not on PyPI.
  REPORTGEN_SOURCE: git+https://YOUR_GIT_HOST/YOUR_TEAM/reportgen.git@YOUR_TAG
  NEW_BASELINE:
    description: Accept this run as the new normal
    value: "false"
    options: ["false", "true"]

report:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  before_script:
    - pip install "$REPORTGEN_SOURCE"
    # Add the commands that install your project and write the traces, dumps or final.mlir here.
  script:
    # The baseline is from the default branch's last successful pipeline, so a regression keeps failing.
    # GitLab answers 404 when there is none yet, and also to a token that may not read it. So a 404 counts as a
    # first run only in the project's first pipeline, or if the same token can list the project's jobs.
    - |
      if [ "$NEW_BASELINE" != true ]; then
        token="job_token=$CI_JOB_TOKEN"
        if [ -n "${BASELINE_TOKEN:-}" ]; then token="private_token=$BASELINE_TOKEN"; fi
        fetch() { curl --silent --show-error --location --write-out '%{http_code}' --get "$@" --data "$token"; }
        jobs="$CI_API_V4_URL/projects/$CI_PROJECT_ID/jobs"
        status=$(fetch --output baseline.json --data-urlencode "job=$CI_JOB_NAME" \
          "$jobs/artifacts/$CI_DEFAULT_BRANCH/raw/out/report.json")
        if [ "$status" != 200 ]; then rm -f baseline.json; fi
        if [ "$status" = 404 ] && [ "${CI_PIPELINE_IID:-}" = 1 ]; then status=first; fi
        if [ "$status" = 404 ] && [ -n "${BASELINE_TOKEN:-}" ] && [ "$(fetch --output /dev/null "$jobs")" = 200 ]; then
          status=first
        fi
        if [ "$status" != 200 ] && [ "$status" != first ]; then
          echo "The baseline could not be fetched: HTTP $status. Set BASELINE_TOKEN to a read_api token."
          echo "If this is the first run, start the pipeline by hand with NEW_BASELINE=true."
          exit 3
        fi
      fi
    - >-
      reportgen build reportgen.yaml --baseline baseline.json
      -o out/report.html --json out/report.json --junit out/junit.xml
  artifacts:
    when: always
    expose_as: Report
    paths: [out/]
    reports:
      junit: out/junit.xml
