/* taskfile.h - reads task files from strings, for the reader's tests. */
#ifndef GPUFARM_UNIT_TASKFILE_H
#define GPUFARM_UNIT_TASKFILE_H

#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/tasks/taskfile.h"
#include "unit.h"

/* The latest reading. Each test is a process of its own. */
static struct gf_taskfile_settings settings = {
    .defaults = {.gpus = 1, .gpu_share = GF_WHOLE_CARD},
    .origin = "..",
};
static const struct gf_past_tasks *past_to_match;
static struct gf_taskfile *file;
static const struct gf_task_list *list;
static struct gf_buffer problems;

static inline void start_afresh(void)
{
    gf_taskfile_destroy(file);
    gf_buffer_clear(&problems);
    file = gf_taskfile_create(&settings);
    list = gf_taskfile_list(file);
}

static inline int add(uint32_t source, const char *text)
{
    return gf_taskfile_add(file, source, "t", text, strlen(text), past_to_match, &problems);
}

static inline const struct gf_task *accepted(const char *text)
{
    start_afresh();
    add(0, text);
    ck_assert_msg(!problems.length, "%.200s\nis refused: %.500s", text, problems.data);
    return list->tasks.items;
}

static inline size_t problem_count(void)
{
    size_t count = 0;

    for (const char *at = gf_buffer_text(&problems); (at = strchr(at, '\n')); at++)
        count++;
    return count;
}

static inline void expect_problem(const char *part)
{
    ck_assert_msg(strstr(gf_buffer_text(&problems), part), "'%s' is not in: %.1000s", part,
                  gf_buffer_text(&problems));
}

/* For exactly one problem, which is at 'place' and mentions 'part'. */
static inline void refused(const char *text, const char *place, const char *part)
{
    start_afresh();
    ck_assert_msg(add(0, text) < 0, "%.200s\nis accepted", text);
    ck_assert_uint_eq(list->tasks.count + list->edges.count, 0);
    ck_assert_msg(problem_count() == 1 && strncmp(problems.data, place, strlen(place)) == 0,
                  "%.200s\ngives: %.1000s", text, problems.data);
    expect_problem(part);
}

#endif
