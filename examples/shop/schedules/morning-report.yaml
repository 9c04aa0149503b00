cron: 0 7 * * MON-FRI
timezone: Europe/Berlin
# `praxa schedules trigger morning-report` fires it all the same.
paused: true
request:
  task:
    agentId: clerk
    input: Look up order 7, and say where it stands.
  policy:
    budgetId: reports
