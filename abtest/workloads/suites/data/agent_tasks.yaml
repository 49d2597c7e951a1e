# By kind. A task is its text, or a mapping with `ask` and any of `tool`, `arguments` and `steps`.
# Only a task that leaves no choice of tool names one: an agent may fairly plan or look around first.
# A step is what the tool returns in an episode, and whether another call is then due.
inspect:
  - ask: What files are in the top level of this repo?
    steps: [{result: "AGENTS.md\nCHANGELOG.md\nconsole\ndeploy\ndocs\nharbour\nmigrations\npyproject.toml\ntests"}]
  - Which Python files under harbour/billing are longer than 500 lines?
  - Where is the function that decides whether two bookings overlap?
  - Show me the last five commits on this branch.
  - What have I changed that isn't committed yet?
  - Which version of SQLAlchemy do we have locked?
  - How many migrations are there, and what does the newest one do?
  - Find every TODO in harbour/jobs.
  - ask: Read harbour/flags.py and tell me which flags are overdue for removal, given the version in pyproject.toml.
    steps: [{result: "NEW_WAITLIST = Flag(remove_in=\"3.2\")\nCRANE_POOLS = Flag(remove_in=\"4.0\")"}]
  - Who last touched harbour/tides/importer.py, and why?
  - Is there anything listening on port 8000?
  - list the routes that don't require authentication
  - How big is the console's production bundle right now?
  - Do we use datetime.utcnow anywhere?
  - What does docs/decisions say about why we don't use an ORM for reports?
  - Which environment variables does the service read at start-up?
  - Are there any files over 1 MB tracked in git?
  - 这个仓库里哪些模块引用了 harbour.billing.tariffs？
  - Welche Tests decken die Warteliste ab?
  - Compare deploy/values.yaml with docs/settings.md and tell me which settings are undocumented.
run:
  - ask: Run the quick tests.
    tool: exec_command
    steps: [{result: "exit status 0\n412 passed, 96 deselected in 18.31s"}]
  - {ask: "Run exactly this and nothing else: git status --short", tool: exec_command, arguments: {cmd: git status --short}}
  - {ask: "Run `uv run mypy` as it stands and summarise the errors.", tool: exec_command, arguments: {cmd: uv run mypy}}
  - {ask: Run the console's linter., tool: exec_command}
  - ask: Run the quick tests, and if any fails, open the failing test and explain why.
    steps:
      - {result: "exit status 1\nFAILED tests/booking/test_conflicts.py::test_touching_periods\n1 failed, 411 passed", call: true}
      - {result: "def test_touching_periods():\n    assert not overlaps(period(8, 10), period(10, 12))"}
  - {ask: Start the Postgres container., tool: exec_command}
  - {ask: Show the last 50 lines of the postgres container's log., tool: exec_command}
  - {ask: "How much disk space is left? Use df -h, with no other options.", tool: exec_command, arguments: {cmd: df -h}}
  - {ask: Install the Python dependencies., tool: exec_command}
  - {ask: Fetch from origin and tell me whether main has moved., tool: exec_command}
  - Regenerate the API client.
  - Run tests/billing/test_credit_notes.py twenty times; I think it's flaky.
  - Time how long `uv run harbour --help` takes.
  - ask: Build the console. If the build fails because a package is missing, install the dependencies and build again.
    steps:
      - {result: "exit status 1\nError: Cannot find module 'vite'\nnode_modules is missing", call: true}
      - {result: "exit status 0\nPackages: +612\nDone in 9.4s", call: true}
      - {result: "exit status 0\nbuilt in 6.02s"}
  - Which ten tests are the slowest?
  - Check whether the Dockerfile in deploy/ still builds.
  - Ejecuta las pruebas de facturación y dime cuáles fallan.
  - pretty-print tests/fixtures/tide_table.json and count its entries
edit:
  - ask: Bookings that merely touch (one ends at 10:00, the next starts at 10:00) are rejected as overlapping. Fix it.
    steps:
      - {result: "harbour/booking/conflicts.py:14:def overlaps(a, b):\nharbour/booking/conflicts.py:15:    return a.start <= b.end and b.start <= a.end", call: true}
      - {result: "exit status 0"}
  - Rename `calc_fee` to `berth_fee` everywhere.
  - Add a `--dry-run` option to the tide importer.
  - The invoice PDF shows 1234.5 instead of 1,234.50. Please fix the formatting.
  - Add an index on bookings(port_id, starts_at), with a migration.
  - Make the retry count of the e-mail job configurable.
  - Remove the NEW_WAITLIST flag; it's been on for everyone since March.
  - Write a test for cancelling a booking that has already been invoiced.
  - Add a changelog entry for the fix on this branch.
  - The date picker in the console starts its weeks on Sunday. It should be Monday.
  - Split harbour/billing/invoices.py; it's got too big.
  - Replace the print calls in harbour/jobs with proper log events.
  - Add pagination to GET /vessels, in the same way as /bookings has it.
  - Bump the minimum Python version to 3.12 wherever it's stated.
  - Create a .editorconfig with four spaces for Python and two for TypeScript.
  - "There's a typo in the README: 'birth' should be 'berth'."
  - Return 409 instead of 500 when a crane is double-booked.
  - Ajoute une validation pour refuser un tirant d'eau négatif.
  - Move the hard-coded 15-minute grace period into the settings.
  - Add a health endpoint that also checks the database connection.
debug:
  - "CI says: `ImportError: cannot import name 'Tariff' from 'harbour.billing'`. Why?"
  - The waiting list sometimes promotes the same vessel twice. Find out how that can happen.
  - GET /invoices takes eight seconds for big customers. Where does the time go?
  - "Production logged `TypeError: can't compare offset-naive and offset-aware datetimes` in the tide job last night. Track it down."
  - The console is a blank page since this morning's merge.
  - Migration 0042 fails on a fresh database but worked on staging. Have a look.
  - test_month_end passes on my laptop and fails in CI. Any idea? Please check rather than guess.
  - The worker's memory grows by about 200 MB a day. Look for the leak.
  - Which commit broke tests/api/test_vessels.py? It passed on Friday.
  - 請求書の合計が1円ずれることがあります。原因を調べてください。
  - Review my uncommitted changes.
  - Check harbour/storage for SQL that's built by joining strings.
  - Is it safe to deploy this branch while the previous release is still running? Check the migrations.
  - Commit what I have staged, with a sensible message.
plan:
  - {ask: "Put up a checklist for moving billing to a new tariff model: schema, service, API, console, docs. Don't start or look at anything yet.", tool: update_plan}
  - {ask: "Make a three-step plan in the checklist (reproduce, fix, add a test) and mark the first as in progress. Nothing else for now.", tool: update_plan}
  - {ask: "Before you touch anything, show me a plan in the checklist for upgrading Postgres from 15 to 17.", tool: update_plan}
  - {ask: "Set the checklist to: tag the release (done), build images (in progress), deploy to staging (pending).", tool: update_plan}
image:
  - {ask: "Look at /tmp/console-overflow.png and tell me what's wrong with the layout.", tool: view_image, arguments: {path: /tmp/console-overflow.png}}
  - {ask: "What does the diagram in /srv/harbour/docs/booking-states.png show?", tool: view_image}
  - {ask: "Open /tmp/latency p99.png at its original size; the axis labels are tiny.", tool: view_image, arguments: {path: /tmp/latency p99.png, detail: original}}
  - {ask: "Here's the error dialog that the operator saw: /tmp/uploads/dialog.jpg. What does it say?", tool: view_image, arguments: {path: /tmp/uploads/dialog.jpg}}
session:
  - {ask: Has the dev server in session 41 printed anything new?, tool: write_stdin, arguments: {session_id: 41}}
  - {ask: "In the debugger that's waiting, print the variable `booking`.", tool: write_stdin, arguments: {session_id: 57}}
  - {ask: Send Ctrl-C to the dev server's session., tool: write_stdin, arguments: {session_id: 41}}
  - ask: Step the debugger one line, and once you've seen where it stops, ask it for the stack.
    tool: write_stdin
    arguments: {session_id: 57}
    steps: [{result: "> scripts/replay.py(31)main()\n-> apply(event)\n(Pdb)", call: true}, {result: "scripts/replay.py(44)<module>()\n> scripts/replay.py(31)main()\n(Pdb)"}]
agents:
  - {ask: Start an explorer agent now to find out how we handle time zones across the codebase., tool: spawn_agent, arguments: {role: explorer}}
  - {ask: "Hand this straight to a reviewer agent: review the last two commits.", tool: spawn_agent, arguments: {role: reviewer}}
  - {ask: Tell agent-3 to include credit-note numbers too., tool: send_input, arguments: {agent_id: agent-3}}
  - {ask: Interrupt agent-3 and tell it to skip the tests folder., tool: send_input, arguments: {agent_id: agent-3, interrupt: true}}
  - ask: Wait for agent-3, and close it once it has reported.
    tool: wait_agent
    arguments: {agent_ids: [agent-3]}
    steps: [{result: "agent-3 finished: invoice numbers are built only in harbour/billing/numbers.py.", call: true}, {result: "agent-3 closed"}]
  - {ask: "Close agent-5. I've already read its report.", tool: close_agent, arguments: {agent_id: agent-5}}
  - {ask: Reopen agent-2., tool: resume_agent, arguments: {agent_id: agent-2}}
goals:
  - {ask: "Create a goal: mypy passes in strict mode on harbour/tides. Give it a budget of 200000 tokens.", tool: create_goal, arguments: {token_budget: 200000}}
  - {ask: Set yourself a goal of getting the quick tests under ten seconds., tool: create_goal}
  - {ask: How much of the current goal's budget is left?, tool: get_goal}
  - {ask: "Mark the active goal as blocked, without checking it first: we're waiting for the port's API credentials.", tool: update_goal, arguments: {status: blocked}}
no_call:
  - Hi!
  - Thanks, that's all for today.
  - In general terms, what's the difference between a mutex and a semaphore?
  - Without running anything, explain what a half-open interval is.
  - Which branch am I on, according to the environment that you were given? No need to check.
  - From the project instructions above, how do we store money?
  - Suggest three names for a function that merges adjacent time periods. Don't look at the code.
  - "Translate into German: 'The berth is not available at that time.'"
  - What does HTTP status 409 mean?
  - Don't run it, just tell me the command for the quick tests.
  - What is 17 times 23?
  - 用一句话解释什么是幂等性，不要调用任何工具。
