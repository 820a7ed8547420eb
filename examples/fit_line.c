/* Fits y = 3 x + 1 through the C API. In the unpacked package:
 *
 *   cc examples/fit_line.c -Iinclude -Llib -Wl,-rpath,"$PWD/lib" -ltandem -o fit_line
 *   bin/tandem launch --workers 2 ./fit_line
 */
#include <stdio.h>
#include <stdlib.h>

#include "tandem.h"

static void check(tandem_session* session, tandem_code code) {
  if (code == TANDEM_OK) return;
  fprintf(stderr, "error: %s\n", tandem_error(session));
  tandem_close(session);
  exit(1);
}

static void set_from(tandem_session* session, const char* path, const char* variable) {
  const char* value = getenv(variable);
  if (value != NULL && *value != 0) check(session, tandem_set(session, path, value));
}

int main(void) {
  float weights[2] = {0, 0};
  float gradient[2] = {0, 0};
  const int64_t shape[1] = {2};
  tandem_session* session = tandem_new();
  check(session, tandem_set(session, "job.name", "fit-line"));
  check(session, tandem_set(session, "job.sync", "{ losp { max_steps: 8 } }"));
  set_from(session, "coordinator", "TANDEM_COORDINATOR");
  set_from(session, "credentials", "TANDEM_CREDENTIALS");
  set_from(session, "job.workers", "TANDEM_WORKERS");
  set_from(session, "rank", "TANDEM_RANK");
  check(session, tandem_register(session, "line", shape, 1, TANDEM_PARAMETER));
  check(session, tandem_connect(session, weights, gradient, 0));

  tandem_action action = TANDEM_FLUSH;
  for (int batches = 2000; action != TANDEM_DONE;) {
    const tandem_code code = tandem_step(session, &action);
    if (code == TANDEM_AGAIN) continue;
    check(session, code);
    if (action == TANDEM_COMPUTE && batches-- == 0) {
      check(session, tandem_finish(session));
    } else if (action == TANDEM_COMPUTE) {
      const float x = (float)(rand() % 200) / 100 - 1;
      const float error = weights[0] * x + weights[1] - (3 * x + 1);
      gradient[0] = error * x;
      gradient[1] = error;
    } else if (action == TANDEM_APPLY) {
      weights[0] -= 0.02F * gradient[0];
      weights[1] -= 0.02F * gradient[1];
    }
  }
  printf("y = %.2f x + %.2f\n", weights[0], weights[1]);
  tandem_close(session);
  return 0;
}
