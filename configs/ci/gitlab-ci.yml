# Copy to .gitlab-ci.yml. It expects reportgen.yaml and a requirements.txt that lists reportgen.
# Where the job token may not read artifacts, set the masked variable BASELINE_TOKEN to a read_api token.
variables:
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
    - pip install -r requirements.txt
    # Add here the commands that write the traces, dumps or final.mlir.
  script:
    # From the default branch's last successful pipeline, so a regression stays red. Only a 404 is a first run.
    - |
      if [ "$NEW_BASELINE" != true ]; then
        token="job_token=$CI_JOB_TOKEN"
        if [ -n "${BASELINE_TOKEN:-}" ]; then token="private_token=$BASELINE_TOKEN"; fi
        status=$(curl --silent --show-error --location --output baseline.json --write-out '%{http_code}' \
          --get --data-urlencode "job=$CI_JOB_NAME" --data "$token" \
          "$CI_API_V4_URL/projects/$CI_PROJECT_ID/jobs/artifacts/$CI_DEFAULT_BRANCH/raw/out/report.json")
        case "$status" in
          200) ;;
          404) rm -f baseline.json ;;
          *) echo "The baseline could not be fetched: HTTP $status"; exit 3 ;;
        esac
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
