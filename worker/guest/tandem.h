/* Tandem's C API: a program trains its own model as one worker of a job. docs/c-api.md is its
 * manual.
 *
 * One thread uses a session at a time. A call that has waited for 0.1 s returns TANDEM_AGAIN, and
 * is to be made again with the same arguments. Only the download of a checkpoint and tandem_close
 * can take longer. Names and numbers here are only ever added. */
#ifndef TANDEM_H_
#define TANDEM_H_

/* NOLINTBEGIN(performance-enum-size, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tandem_session tandem_session;

typedef enum {
  TANDEM_OK = 0,
  TANDEM_AGAIN = 1,
  /* A setting, a call out of order, or a model that is not the job's. */
  TANDEM_BAD_INPUT = 2,
  /* The cluster or the other workers stayed away for the timeout. */
  TANDEM_LOST = 3,
  /* The job failed or was cancelled, or this worker did. */
  TANDEM_FAILED = 4,
  /* The job finished before this worker had a part in it. */
  TANDEM_TOO_LATE = 5
} tandem_code;

/* What the program is to do before it calls tandem_step again. */
typedef enum {
  /* Compute the gradient of a batch. Where gradients are averaged, leave it in their buffer. */
  TANDEM_COMPUTE = 0,
  /* Run the optimizer. Where gradients are averaged, their buffer now holds the mean. */
  TANDEM_APPLY = 1,
  /* Finish all queued work on the buffers. Until the next COMPUTE, APPLY or DONE they are the
   * library's, which may change them. A program that works in them directly does nothing. */
  TANDEM_FLUSH = 2,
  /* Call tandem_put_state, if the program has state besides the buffers, for a worker that joins or
   * for a checkpoint. */
  TANDEM_GIVE_STATE = 3,
  /* The weights have been replaced by the job's, and tandem_get_state has what came with them. A
   * gradient that was not yet applied is void. */
  TANDEM_TAKE_STATE = 4,
  /* The job is over, and the weights are its final model. */
  TANDEM_DONE = 5
} tandem_action;

typedef enum {
  /* Trained. */
  TANDEM_PARAMETER = 0,
  /* Measured, as batch norm's running mean is. It travels whole, and is averaged. */
  TANDEM_STATISTIC = 1
} tandem_tensor_kind;

typedef enum {
  /* 1 under BSP. This one is known before tandem_connect. */
  TANDEM_AVERAGES_GRADIENTS = 0,
  /* The steps of all workers as of the last round, plus this one's since; and the number of workers
   * that the job is meant for. */
  TANDEM_JOB_STEPS = 1,
  TANDEM_WORKERS = 2,
  /* This worker's place, from 0, among the workers that take part now, and their number. */
  TANDEM_TURN = 3,
  TANDEM_TURNS = 4,
  /* At GIVE_STATE: 1 if the state must hold the constants, and 1 if it is for a checkpoint. */
  TANDEM_STATE_NEEDS_CONSTANTS = 5,
  TANDEM_STATE_IS_CHECKPOINT = 6,
  /* At APPLY under BSP: how many memos came with the gradient. */
  TANDEM_MEMOS = 7
} tandem_counter;

const char* tandem_version(void);

/* Null if there is no memory. */
tandem_session* tandem_new(void);
/* Leaves the job at once, and frees the session. The others go on. Null is allowed. */
void tandem_close(tandem_session* session);
/* Of the last call that failed. It lasts until the next call. */
const char* tandem_error(const tandem_session* session);

/* Sets a field of GuestConfig, in proto/daemon.proto, as --set does: ("job.sync", "{bsp{}}"). */
tandem_code tandem_set(tandem_session* session, const char* path, const char* value);
/* Tensors lie end to end in the buffers, in this order. All parameters come before all statistics.
 */
tandem_code tandem_register(tandem_session* session, const char* name, const int64_t* shape,
                            size_t dimensions, tandem_tensor_kind kind);
/* Opens the device, and starts to join the job. The buffers are fp32, on that device, and the
 * program's until tandem_close. `gradient` is as large as `weights`, and is needed only where
 * gradients are averaged. `constants_hash` stands for whatever else must be equal on all workers,
 * such as frozen tensors. */
tandem_code tandem_connect(tandem_session* session, float* weights, float* gradient,
                           uint64_t constants_hash);

/* Says that the last action is done, takes part in the rounds, and gives the next action. */
tandem_code tandem_step(tandem_session* session, tandem_action* action);
/* In place of a COMPUTE: this worker has no more batches. Go on with tandem_step until DONE, which
 * comes when no worker has any. */
tandem_code tandem_finish(tandem_session* session);

tandem_code tandem_put_state(tandem_session* session, const void* bytes, size_t size);
/* The bytes last until the next tandem_step. */
tandem_code tandem_get_state(tandem_session* session, const void** bytes, size_t* size);
/* During a COMPUTE: up to 64 KiB that go with the gradient to all workers, in the order of their
 * turns. */
tandem_code tandem_put_memo(tandem_session* session, const void* bytes, size_t size);
tandem_code tandem_get_memo(tandem_session* session, size_t index, const void** bytes,
                            size_t* size);

/* During a COMPUTE: rows of the job's table, and their gradient, in host memory. No key comes twice
 * in a call. Pull any number of times, and push once. */
tandem_code tandem_pull_rows(tandem_session* session, const uint64_t* keys, size_t count,
                             float* rows);
tandem_code tandem_push_rows(tandem_session* session, const uint64_t* keys, size_t count,
                             const float* gradient);

/* Copies the global model, as of the last round, to a buffer like `weights`, or to that. */
tandem_code tandem_read_global(tandem_session* session, float* out);
/* Shows a value in the job's status. At most 100 names, of up to 100 bytes. */
tandem_code tandem_log(tandem_session* session, const char* name, double value);
/* -1 for a counter that this release does not know. */
int64_t tandem_count(const tandem_session* session, tandem_counter counter);
/* This worker's WorkerStatus, from proto/status.proto, as JSON. It lasts until the next call. */
const char* tandem_status(tandem_session* session);
/* Empty until the coordinator has answered. */
const char* tandem_job_id(const tandem_session* session);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(performance-enum-size, readability-identifier-naming) */

#endif /* TANDEM_H_ */
