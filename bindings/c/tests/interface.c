// Checks either build of the library: interface affine.relay affine.tenon
// The one with the compiler writes the saved model, so it runs first.

#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "tenon.h"

#define OK(call) assert((call) == TENON_STATUS_OK)
#define FAILS(call, status, words) \
    assert((call) == TENON_STATUS_##status && strstr(tenon_last_error(), words))

static const int64_t SHAPE[] = {2, 2};
static const float X[] = {1, 2, 3, 4}, B = 10;
static const TenonTensor INPUTS[] = {
    {"b", "float32", 0, NULL, &B, sizeof B},
    {"x", "float32", 2, SHAPE, X, sizeof X},
};

static void check_results(TenonResults *results) {
    const float scaled[] = {12, 14, 16, 18};
    TenonTensor output;
    assert(tenon_results_count(results) == 2);
    OK(tenon_results_get(results, 0, &output));
    assert(!strcmp(output.name, "out0") && !strcmp(output.dtype, "float32"));
    assert(output.rank == 2 && output.shape[0] == 2 && output.shape[1] == 2);
    assert(output.bytes == sizeof scaled && !memcmp(output.data, scaled, sizeof scaled));
    OK(tenon_results_get(results, 1, &output));
    assert(output.rank == 0 && *(const float *)output.data == 10);
    FAILS(tenon_results_get(results, 2, &output), INPUT, "there are 2");
    tenon_results_free(results);
}

static void *serve(void *model) {
    TenonSession *session;
    TenonResults *results;
    OK(tenon_session_new(model, &session));
    for (int i = 0; i < 100; i++) {
        OK(tenon_session_run(session, INPUTS, 2, NULL, &results));
        check_results(results);
    }
    tenon_session_free(session);
    return NULL;
}

static void check_refusal(TenonSession *session, TenonTensor x, const char *words) {
    TenonResults *results = (TenonResults *)&x;
    FAILS(tenon_session_run(session, (TenonTensor[]){INPUTS[0], x}, 2, NULL, &results), INPUT, words);
    assert(results == NULL);
}

static void check_and_free(TenonModel *model) {
    TenonTensor port;
    assert(tenon_model_input_count(model) == 2 && tenon_model_output_count(model) == 2);
    assert(tenon_model_why_compiled_on_load(model) == NULL);
    OK(tenon_model_input(model, 0, &port));
    assert(!strcmp(port.name, "x") && port.shape[0] == -1 && port.shape[1] == 2 && !port.data);
    OK(tenon_model_output(model, 1, &port));
    assert(!strcmp(port.name, "out1") && port.rank == 0);

    pthread_t threads[3];
    for (int i = 0; i < 3; i++) assert(!pthread_create(&threads[i], NULL, serve, model));
    for (int i = 0; i < 3; i++) assert(!pthread_join(threads[i], NULL));

    TenonSession *session;
    TenonResults *results;
    OK(tenon_session_new(model, &session));
    tenon_model_free(model);
    check_refusal(session, (TenonTensor){"y", "float32", 2, SHAPE, X, sizeof X}, "no input \"y\"");
    check_refusal(session, (TenonTensor){"x", "int32", 2, SHAPE, X, sizeof X}, "int32");
    check_refusal(session, (TenonTensor){"x", "real", 2, SHAPE, X, sizeof X}, "no element type");
    check_refusal(session, (TenonTensor){"x", "float32", 2, SHAPE, X, 12}, "12 bytes");
    check_refusal(session, (TenonTensor){"x", "float32", 1, SHAPE, X, 8}, "must have type");
    check_refusal(session, (TenonTensor){"x", "float32", 2, SHAPE, NULL, sizeof X}, "data is NULL");
    check_refusal(session, (TenonTensor){"x", "float32", 1, (int64_t[]){-1}, X, 4}, "extent is -1");
    check_refusal(session, INPUTS[0], "given twice");
    FAILS(tenon_session_run(session, INPUTS, 1, NULL, &results), INPUT, "no value was given");
    FAILS(tenon_session_run(NULL, INPUTS, 2, NULL, &results), INPUT, "session is NULL");
    FAILS(tenon_session_run(session, INPUTS, 2, NULL, NULL), INPUT, "out is NULL");

    TenonCancel *cancel;
    OK(tenon_cancel_new(&cancel));
    tenon_cancel_set(cancel, true);
    FAILS(tenon_session_run(session, INPUTS, 2, cancel, &results), CANCELLED, "cancelled");
    tenon_cancel_set(cancel, false);
    OK(tenon_session_run(session, INPUTS, 2, cancel, &results));
    tenon_cancel_free(cancel);
    tenon_session_free(session);
    check_results(results);
}

static int32_t total_after(TenonSession *session, int32_t x) {
    TenonTensor input = {"x", "int32", 1, (int64_t[]){1}, &x, sizeof x}, output;
    TenonResults *results;
    OK(tenon_session_run(session, &input, 1, NULL, &results));
    assert(tenon_results_count(results) == 1);
    OK(tenon_results_get(results, 0, &output));
    int32_t total = *(const int32_t *)output.data;
    tenon_results_free(results);
    return total;
}

static void check_state(void) {
    TenonOptions *options;
    TenonModel *model;
    TenonSession *session;
    OK(tenon_options_new(&options));
    OK(tenon_options_add_state(options, "out1", "past"));
    OK(tenon_compile_text("fn (%x: Tensor[(n), int32], %past: Tensor[(p), int32]) {"
                          " let %all = concatenate((%past, %x)); (sum(%all), %all) }",
                          options, &model));
    OK(tenon_session_new(model, &session));
    assert(total_after(session, 1) == 1 && total_after(session, 2) == 3);
    FAILS(tenon_session_truncate(session, 3), INPUT, "past");
    OK(tenon_session_truncate(session, 1));
    assert(total_after(session, 10) == 11);
    OK(tenon_session_reset(session));
    assert(total_after(session, 5) == 5);
    tenon_options_free(options);
    tenon_model_free(model);
    tenon_session_free(session);
}

int main(int argc, char **argv) {
    assert(argc == 3);
    const char *source = argv[1], *saved = argv[2];
    TenonModel *model;
    TenonOptions *options;
    OK(tenon_options_new(&options));
    OK(tenon_options_set(options, "threads", "1"));
    FAILS(tenon_options_set(options, "threads", "0"), INPUT, "1 to 1024");
    FAILS(tenon_options_set(options, "speed", "9"), INPUT, "no option");

    if (tenon_has_compiler()) {
        OK(tenon_compile_file(source, options, &model));
        check_and_free(model);
        check_state();
        OK(tenon_save(source, NULL, saved));
        FAILS(tenon_compile_file(saved, NULL, &model), MODEL, "tenon_load_saved");
        FAILS(tenon_compile_file("absent.onnx", NULL, &model), FILE, "absent.onnx");
        FAILS(tenon_compile_onnx("\x89tenon\r\n", 8, NULL, &model), MODEL, "tenon_load_saved");
        FAILS(tenon_compile_onnx("\x08\x07\x3a\x7f", 4, NULL, &model), MODEL, "ONNX");
        FAILS(tenon_compile_text("sqeeze([1])", NULL, &model), MODEL, "squeeze");
    } else {
        FAILS(tenon_compile_file(source, NULL, &model), NO_COMPILER, "no compiler");
    }
    OK(tenon_load_saved(saved, options, &model));
    tenon_options_free(options);
    check_and_free(model);
    FAILS(tenon_load_saved("absent.tenon", NULL, &model), FILE, "absent.tenon");
    FAILS(tenon_load_saved(source, NULL, &model), MODEL, ".tenon");
    tenon_model_free(NULL);
    printf("tenon %s %s the compiler: all checks passed\n", tenon_version(),
           tenon_has_compiler() ? "with" : "without");
    return 0;
}
