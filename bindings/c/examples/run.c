// Runs a model on float32 inputs of ones, in which each extent that varies is 2.
//
//     cargo build --release -p tenon-c
//     cc bindings/c/examples/run.c -Ibindings/c/include target/release/libtenon_c.a -lm -o run
//     ./run model.onnx
//     ./run --saved model.tenon        # runs the machine code in that file

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tenon.h"

static void fail(const char *message) {
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void check(TenonStatus status) {
    if (status != TENON_STATUS_OK) fail(tenon_last_error());
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) fail("there is not enough memory");
    return memory;
}

// Turns the description of an input into a tensor, whose shape and data are then ours.
static void fill_with_ones(TenonTensor *input) {
    if (strcmp(input->dtype, "float32") != 0) fail("this example makes only float32 inputs");
    int64_t *shape = allocate(input->rank, sizeof *shape);
    size_t count = 1;
    for (size_t axis = 0; axis < input->rank; axis++) {
        shape[axis] = input->shape[axis] < 0 ? 2 : input->shape[axis];
        count *= (size_t)shape[axis];
    }
    float *data = allocate(count, sizeof *data);
    for (size_t i = 0; i < count; i++) data[i] = 1;
    input->shape = shape;
    input->data = data;
    input->bytes = count * sizeof *data;
}

static void print(const TenonTensor *output) {
    printf("%s: %s", output->name, output->dtype);
    for (size_t axis = 0; axis < output->rank; axis++) printf("[%lld]", (long long)output->shape[axis]);
    if (strcmp(output->dtype, "float32") == 0) {
        const float *data = output->data;
        for (size_t i = 0; i < 4 && i < output->bytes / sizeof *data; i++) printf(" %g", data[i]);
    }
    printf("\n");
}

int main(int argc, char **argv) {
    TenonModel *model = NULL;
    if (argc == 3 && strcmp(argv[1], "--saved") == 0) {
        check(tenon_load_saved(argv[2], NULL, &model));
    } else if (argc == 2) {
        check(tenon_compile_file(argv[1], NULL, &model));
    } else {
        fail("usage: run MODEL | run --saved MODEL.tenon");
    }

    size_t count = tenon_model_input_count(model);
    TenonTensor *inputs = allocate(count, sizeof *inputs);
    for (size_t i = 0; i < count; i++) {
        check(tenon_model_input(model, i, &inputs[i]));
        fill_with_ones(&inputs[i]);
    }

    TenonSession *session;
    TenonResults *results;
    check(tenon_session_new(model, &session));
    check(tenon_session_run(session, inputs, count, NULL, &results));
    for (size_t i = 0; i < tenon_results_count(results); i++) {
        TenonTensor output;
        check(tenon_results_get(results, i, &output));
        print(&output);
    }

    tenon_results_free(results);
    tenon_session_free(session);
    for (size_t i = 0; i < count; i++) {
        free((void *)inputs[i].shape);
        free((void *)inputs[i].data);
    }
    free(inputs);
    tenon_model_free(model);
    return 0;
}
