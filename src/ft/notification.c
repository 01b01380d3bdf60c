#include "ft/notification.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

union passing {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

bool ft_notification_send(int socket, struct ft_notification notification, int passed)
{
    struct iovec data = {&notification, sizeof notification};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    union passing control = {.room = {0}};
    if (passed >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof passed);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &passed, sizeof passed);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    ssize_t sent;
    do
        sent = sendmsg(socket, &message, MSG_NOSIGNAL);
    while (sent < 0 && errno == EINTR);
    return sent == sizeof notification;
}

bool ft_notification_receive(int socket, struct ft_notification *notification, int *passed)
{
    struct iovec data = {notification, sizeof *notification};
    union passing control = {.room = {0}};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    if (passed) {
        *passed = -1;
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    ssize_t got;
    do
        got = recvmsg(socket, &message, MSG_WAITALL | MSG_CMSG_CLOEXEC);
    while (got < 0 && errno == EINTR);
    if (passed && got > 0 && message.msg_controllen > 0 && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(passed, CMSG_DATA(&control.header), sizeof *passed);
    return got == sizeof *notification;
}
