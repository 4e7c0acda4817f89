// tenon's interface for C. It is generated from bindings/c/src by cbindgen.
//
// - A call that can fail returns a status, and `tenon_last_error` then has the message.
// - A handle that a call writes to `*out` is the caller's, until it goes to its `_free` function.
//   That accepts NULL, and handles may be freed in any order. After a failure, `*out` is NULL.
// - What the caller passes in is only borrowed for the call. A pointer must be NULL or valid for
//   what its type says, and a string ends in a zero. NULL is refused where it is not allowed.
// - A `const` handle may be used by many threads at once, and any other by one at a time.

#ifndef TENON_H
#define TENON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How a call ended. Later releases may add kinds of failure.
typedef enum {
  // It succeeded.
  TENON_STATUS_OK = 0,
  // An argument or an input is not one that the call or the model takes.
  TENON_STATUS_INPUT = 1,
  // The system would not read or write a file.
  TENON_STATUS_FILE = 2,
  // A model is malformed, is ill-typed, or uses what tenon does not support.
  TENON_STATUS_MODEL = 3,
  // A run failed, as when an index is out of range or memory is refused.
  TENON_STATUS_RUN = 4,
  // The GPU that was asked for is not there, or cannot be used.
  TENON_STATUS_DEVICE = 5,
  // A run was stopped by its `TenonCancel`.
  TENON_STATUS_CANCELLED = 6,
  // This needs the compiler, and the library was built without it.
  TENON_STATUS_NO_COMPILER = 7,
  // A fault in tenon itself. The session that met it should be freed.
  TENON_STATUS_INTERNAL = 8,
} TenonStatus;

// A switch that stops the runs that it is given to, in the middle of a kernel too.
typedef struct TenonCancel TenonCancel;

// A compiled model.
typedef struct TenonModel TenonModel;

// Settings for making a model. Where a call takes them, NULL stands for the defaults.
typedef struct TenonOptions TenonOptions;

// The outputs of one run.
typedef struct TenonResults TenonResults;

// A model with working memory and state for one thread's runs.
typedef struct TenonSession TenonSession;

// A tensor with its name. It owns nothing that it points to.
typedef struct {
  // The name of an input or an output.
  const char *name;
  // The element type as Relay text and NumPy name it, such as "float32", "int64" or "bool".
  const char *dtype;
  // The number of axes.
  size_t rank;
  // The extent of each. In a model's description, one that varies is -1.
  const int64_t *shape;
  // The elements, in row-major order. In a model's description it is NULL.
  const void *data;
  // The size of all the elements.
  size_t bytes;
} TenonTensor;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The release, such as "0.2.0". The string is never freed.
const char *tenon_version(void);

// Whether this library can compile, and not only run saved models.
bool tenon_has_compiler(void);

// Makes a switch that is off.
TenonStatus tenon_cancel_new(TenonCancel **out);

// Turns it on or off. A signal handler may call this.
void tenon_cancel_set(const TenonCancel *cancel, bool is_on);

// Frees a switch that no run is using.
void tenon_cancel_free(TenonCancel *cancel);

// Compiles an `.onnx` file, a Caffe2 net in a `.pb` or `.pbtxt` file, or Relay text in any other.
// A saved model is refused.
TenonStatus tenon_compile_file(const char *path, const TenonOptions *options, TenonModel **out);

// Compiles the contents of an ONNX file that has no external data.
TenonStatus tenon_compile_onnx(const void *contents,
                               size_t bytes,
                               const TenonOptions *options,
                               TenonModel **out);

// Compiles Relay text.
TenonStatus tenon_compile_text(const char *text, const TenonOptions *options, TenonModel **out);

// Compiles a file, as `tenon_compile_file` does, to a saved model whose name ends in `.tenon`.
TenonStatus tenon_save(const char *path, const TenonOptions *options, const char *saved_path);

// Opens a `.tenon` file, and RUNS THE MACHINE CODE IN IT.
//
// That code can do whatever the process can, so open only files from someone whom you would trust
// with an executable. Checksums refuse a file that is damaged, but do not stop malice.
TenonStatus tenon_load_saved(const char *path, const TenonOptions *options, TenonModel **out);

// Why `tenon_load_saved` had to compile the model again, or else NULL. The model owns the string.
const char *tenon_model_why_compiled_on_load(const TenonModel *model);

// How many inputs it takes.
size_t tenon_model_input_count(const TenonModel *model);

// How many outputs it gives. That is 0 if the values of its inputs decide their ranks.
size_t tenon_model_output_count(const TenonModel *model);

// Describes an input. The model owns what `*out` then points to.
TenonStatus tenon_model_input(const TenonModel *model, size_t index, TenonTensor *out);

// Describes an output. The model owns what `*out` then points to.
TenonStatus tenon_model_output(const TenonModel *model, size_t index, TenonTensor *out);

// Frees a model. Its sessions and their results keep working.
void tenon_model_free(TenonModel *model);

// Makes the default options.
TenonStatus tenon_options_new(TenonOptions **out);

// Sets "threads", "seed", "opt", "isa" or "device", to a value that the command's flag of that name takes.
TenonStatus tenon_options_set(TenonOptions *options,
                              const char *name,
                              const char *value);

// Has a session hand an output to an input of its next run. The model then has neither among its own.
TenonStatus tenon_options_add_state(TenonOptions *options,
                                    const char *output,
                                    const char *input);

// Frees options. The models that were made with them keep working.
void tenon_options_free(TenonOptions *options);

// Makes a session, which shares the model's weights and code.
TenonStatus tenon_session_new(const TenonModel *model, TenonSession **out);

// Runs the model on `count` inputs in any order, which are read where they are. `cancel` may be NULL.
TenonStatus tenon_session_run(TenonSession *session,
                              const TenonTensor *inputs,
                              size_t count,
                              const TenonCancel *cancel,
                              TenonResults **out);

// Has every state start afresh: as zeros, or empty along the axis that it grows on.
TenonStatus tenon_session_reset(TenonSession *session);

// Keeps the first `length` positions of each state, along the axis that it grows on.
TenonStatus tenon_session_truncate(TenonSession *session, size_t length);

// Frees a session. Its results keep working.
void tenon_session_free(TenonSession *session);

// How many outputs there are.
size_t tenon_results_count(const TenonResults *results);

// Gives an output, whose elements are aligned for their type. The results own what `*out` then
// points to, and it must not be written to.
TenonStatus tenon_results_get(const TenonResults *results, size_t index, TenonTensor *out);

// Frees results. Their memory goes back to the session, for its next run.
void tenon_results_free(TenonResults *results);

// The message of the last call that failed on this thread, in UTF-8. It is valid until another does.
const char *tenon_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TENON_H */
