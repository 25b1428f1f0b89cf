/* What opcheck/check.h asks of its library. It is C, so that the test may be built with any
 * compiler, standard library and flags. Use check.h: this may change from release to release. */
#ifndef OPCHECK_CALLER_H
#define OPCHECK_CALLER_H

#include <opcheck/plugin.h>

enum {
  OPCHECK_PASSED = 0,
  OPCHECK_FAILED = 1,
  OPCHECK_REFUSED = 2,
  OPCHECK_INCONCLUSIVE = 3,
  OPCHECK_SKIPPED = 4
};

/* case[key][name][part] = json. The path ends early at a NULL.
 * It has a tag, since nvcc 13 crashes on a std::vector of a struct without one. */
typedef struct opcheck_setting {
  const char* key;
  const char* name;
  const char* part;
  const char* json;
  int32_t appends; /* to the list that is there */
} opcheck_setting;

typedef struct {
  const char* place; /* of the check, in the user's code */
  const char* spec;  /* the file to start from, or NULL */
  const opcheck_setting* settings;
  size_t n_settings;
  const char* const* words; /* the command, then its options */
  size_t n_words;
  /* Bit n says that there is a function for order n; for the forward mode in `jvps`. */
  uint32_t orders;
  uint32_t jvps;
  void* user;
  int (*kernel)(void* user, int is_jvp, const opcheck_call* call);
  void (*conclude)(void* user, int verdict, const char* note, const char* report);
} opcheck_job;

/* Calls `kernel` on this thread as often as it takes, then `conclude` once. */
OPCHECK_EXPORT void opcheck_run_job(const opcheck_job* job);

#endif
