#include "esr/linalg/halo.h"

#include <stdlib.h>
#include <string.h>

/* Groups the ghosts by their owners, and stores the link of each in `link_of`. */
static void find_links(struct esr_halo *halo, const struct esr_summary *parts, int *link_of)
{
    const struct esr_matrix *matrix = halo->matrix;
    for (int32_t g = 0, part = 0; g < matrix->ghosts; g++) {
        while (matrix->ghost[g] >= parts[part].first + parts[part].rows)
            part++;
        if (halo->links == 0 || halo->link[halo->links - 1].part != part)
            halo->link[halo->links++] =
                (struct esr_link){.part = part, .first = parts[part].first, .ghost = g};
        halo->link[halo->links - 1].ghosts++;
        link_of[g] = halo->links - 1;
    }
}

/* Counts the rows that each link needs, and lists them once there is room. */
static void list_rows(struct esr_halo *halo, const int *link_of)
{
    const struct esr_offdiag *offdiag = halo->matrix->offdiag;
    for (size_t e = 0; e < halo->matrix->offdiags; e++) {
        int index = link_of[offdiag[e].ghost];
        if (e > 0 && offdiag[e].row == offdiag[e - 1].row && index == link_of[offdiag[e - 1].ghost])
            continue;
        struct esr_link *link = &halo->link[index];
        if (halo->row)
            halo->row[link->row + link->rows] = offdiag[e].row;
        link->rows++;
    }
}

static int build(struct esr_halo *halo, const struct esr_summary *parts, int *link_of)
{
    find_links(halo, parts, link_of);
    list_rows(halo, link_of);
    size_t rows = 0;
    for (struct esr_link *link = halo->link; link < halo->link + halo->links; link++) {
        link->row = rows;
        rows += link->rows;
        link->rows = 0;
    }
    halo->row = esr_alloc(rows, sizeof *halo->row);
    halo->outgoing = esr_alloc(rows, sizeof *halo->outgoing);
    if (!halo->row || !halo->outgoing)
        return core_fail_memory();
    list_rows(halo, link_of);
    return MPI_SUCCESS;
}

int esr_halo_create(struct esr_halo *halo, struct esr_comm *comm, const struct esr_matrix *matrix,
                    const struct esr_summary *parts)
{
    *halo = (struct esr_halo){.comm = comm, .matrix = matrix};
    size_t ghosts = (size_t)matrix->ghosts;
    halo->link = esr_alloc((size_t)comm->parts, sizeof *halo->link);
    halo->ghosts = esr_alloc(ghosts, sizeof *halo->ghosts);
    int *link_of = esr_alloc(ghosts, sizeof *link_of);
    int error =
        halo->link && halo->ghosts && link_of ? build(halo, parts, link_of) : core_fail_memory();
    free(link_of);
    return error;
}

void esr_halo_free(struct esr_halo *halo)
{
    free(halo->link);
    free(halo->row);
    free(halo->outgoing);
    free(halo->ghosts);
    *halo = (struct esr_halo){0};
}

struct esr_link *esr_halo_find(struct esr_halo *halo, int part)
{
    for (int i = 0; i < halo->links; i++)
        if (halo->link[i].part == part)
            return &halo->link[i];
    return NULL;
}

static void start_exchange(struct esr_halo *halo, const struct esr_link *link, const double *p)
{
    int rank = halo->comm->compute.rank[link->part];
    if (!link->gives_all)
        esr_receive(halo->comm, rank, ESR_HALO, halo->ghosts + link->ghost,
                    (size_t)link->ghosts * sizeof *p);
    if (link->gets_all)
        return;
    for (size_t i = link->row; i < link->row + link->rows; i++)
        halo->outgoing[i] = p[halo->row[i]];
    esr_send(halo->comm, rank, ESR_HALO, halo->outgoing + link->row, link->rows * sizeof *p);
}

static void end_exchange(struct esr_halo *halo, struct esr_link *link)
{
    if (link->gives_all)
        for (int32_t g = link->ghost; g < link->ghost + link->ghosts; g++)
            halo->ghosts[g] = link->gives_all[halo->matrix->ghost[g] - link->first];
    link->gives_all = NULL;
    link->gets_all = false;
}

int esr_halo_product(struct esr_halo *halo, const bool *among, const double *p, double *q,
                     double *dot)
{
    for (const struct esr_link *link = halo->link; link < halo->link + halo->links; link++) {
        if (!among || among[link->part])
            start_exchange(halo, link, p);
        else
            memset(halo->ghosts + link->ghost, 0, (size_t)link->ghosts * sizeof *p);
    }
    *dot = esr_sell_product(&halo->matrix->block, p, q); /* while the messages travel */
    int error = esr_wait(halo->comm);
    for (int i = 0; i < halo->links; i++)
        end_exchange(halo, &halo->link[i]);
    *dot += esr_matrix_add_offdiag(halo->matrix, halo->ghosts, p, q);
    return error;
}
